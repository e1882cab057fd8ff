// The tokens that stand for text, as a trie laid out in depth-first order, for walking over all of them at once.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace millrace {

class TokenTrie {
 public:
  // Tokens with the same bytes are siblings, and the last of them has the children.
  struct Node {
    Token token = kAbsentToken;
    uint32_t descendants = 0;  // They follow at once.
    uint16_t depth = 0;        // The bytes before this one.
    uint8_t byte = 0;
  };

  explicit TokenTrie(const Vocabulary& vocabulary);

  // The nodes below `prefix`.
  std::span<const Node> below(std::string_view prefix) const;

  void add_tokens_starting_with(std::string_view prefix, std::vector<Token>& tokens) const;

  size_t longest() const { return longest_; }                           // In bytes.
  size_t most_runs_of(uint8_t byte) const { return most_runs_[byte]; }  // In one token.

 private:
  void measure(std::string_view bytes);

  std::vector<Node> nodes_;
  size_t longest_ = 0;
  std::array<uint16_t, 256> most_runs_{};
};

}  // namespace millrace
