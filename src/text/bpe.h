// Byte-pair encoding of one word.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

#include "text/word_model.h"

namespace millrace {

class Bpe final : public WordEncoder {
 public:
  explicit Bpe(WordModel model);

  // In O(n log n).
  void encode(std::string_view word, std::vector<Token>& tokens) const override;

 private:
  // Most words are one piece. Whether merging really arrives at that piece is found out once.
  enum class Reach : uint8_t { unknown, reached, missed };
  struct Symbol;

  void split(std::string_view word, std::vector<Symbol>& symbols) const;
  void merge(std::string_view word, std::vector<Symbol>& symbols) const;
  void emit(std::string_view word, const std::vector<Symbol>& symbols, std::vector<Token>& tokens) const;

  std::array<Token, 256> byte_pieces_{};
  mutable std::vector<std::atomic<Reach>> reach_;  // [vocabulary size]
};

}  // namespace millrace
