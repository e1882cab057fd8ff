// The two hashes by which the hub names files: SHA-256 for large ones, and Git's SHA-1 for the rest.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace millrace {

class Sha {
 public:
  enum class Kind { sha1, sha256 };

  explicit Sha(Kind kind);

  void update(std::string_view bytes);
  std::string finish();  // Lower-case hexadecimal.

 private:
  static constexpr size_t kBlockBytes = 64;

  void compress(std::string_view blocks);

  Kind kind_;
  std::array<uint32_t, 8> state_{};
  std::string pending_;  // Less than a block.
  uint64_t length_ = 0;
};

}  // namespace millrace
