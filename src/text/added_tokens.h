// Tokens that are found in a text whole, before it is split into words.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/dtype.h"

namespace millrace {

struct AddedToken {
  std::string text;
  Token id = 0;
  bool control = false;
  bool strip_left = false;  // Swallows the white space on that side.
  bool strip_right = false;
  bool normalized = false;  // Looked for in the normalised text.
};

class AddedTokenFinder {
 public:
  void add(const AddedToken& token);

  // Cuts `text` at the leftmost, longest tokens. `on_text` gets each stretch between them that is not empty.
  // A control token counts only where `allows_control` agrees.
  void split(std::string_view text, const std::function<bool(size_t begin, size_t end)>& allows_control,
             const std::function<void(size_t begin, size_t end)>& on_text, std::vector<Token>& tokens) const;

 private:
  static uint64_t edge(uint32_t node, char byte) { return uint64_t{node} << 8 | static_cast<uint8_t>(byte); }

  // A trie whose root is node 0.
  std::unordered_map<uint64_t, uint32_t> edges_;
  std::vector<int> token_at_ = {-1};  // For each node, an index into `tokens_`.
  std::vector<AddedToken> tokens_;
  std::array<bool, 256> is_first_byte_{};
};

}  // namespace millrace
