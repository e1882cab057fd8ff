#include "hub/sha.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

// OpenSSL's newer interface would read a configuration file, from the path at which the library was built.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace millrace {

Sha::Sha(Kind kind) {
  kind == Kind::sha1 ? SHA1_Init(&state_.emplace<SHA_CTX>()) : SHA256_Init(&state_.emplace<SHA256_CTX>());
}

void Sha::update(std::string_view bytes) {
  auto* sha1 = std::get_if<SHA_CTX>(&state_);
  sha1 != nullptr ? SHA1_Update(sha1, bytes.data(), bytes.size())
                  : SHA256_Update(&std::get<SHA256_CTX>(state_), bytes.data(), bytes.size());
}

std::string Sha::finish() {
  auto* sha1 = std::get_if<SHA_CTX>(&state_);
  std::vector<unsigned char> digest(sha1 != nullptr ? SHA_DIGEST_LENGTH : SHA256_DIGEST_LENGTH);
  sha1 != nullptr ? SHA1_Final(digest.data(), sha1) : SHA256_Final(digest.data(), &std::get<SHA256_CTX>(state_));
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace millrace

#pragma GCC diagnostic pop
