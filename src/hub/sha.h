// The two hashes by which the hub names files: SHA-256 for large ones, and Git's SHA-1 for the rest.
#pragma once

#include <openssl/sha.h>

#include <string>
#include <string_view>
#include <variant>

namespace millrace {

class Sha {
 public:
  enum class Kind { sha1, sha256 };

  explicit Sha(Kind kind);

  void update(std::string_view bytes);
  std::string finish();  // Lower-case hexadecimal.

 private:
  std::variant<SHA_CTX, SHA256_CTX> state_;
};

}  // namespace millrace
