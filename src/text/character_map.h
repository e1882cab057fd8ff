// SentencePiece's compiled normalisation rules, applied as the tokenizers library does it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/split_pattern.h"

namespace millrace {

class CharacterMap {
 public:
  // `compiled` is the size of a double-array trie, the trie, and the replacements, each ended by a zero byte.
  explicit CharacterMap(std::string_view compiled);

  void apply(std::string_view text, std::string& out) const;

 private:
  std::optional<std::string_view> replacement(std::string_view text) const;

  std::vector<uint32_t> units_;
  std::string replacements_;
  SplitPattern grapheme_{R"(\X)"};
};

}  // namespace millrace
