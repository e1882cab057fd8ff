// Byte-pair encoding of one word.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace millrace {

struct BpeModel {
  Vocabulary vocabulary;

  // Two neighbours merge if `merges` lists the pair. Where there are `ranks` [vocabulary size] instead, as in
  // SentencePiece, they merge if together they spell a piece.
  MergeTable merges;
  std::vector<uint32_t> ranks;

  bool byte_level = false;   // A word starts as bytes, not as characters.
  bool whole_words = false;  // A word that is a piece is that piece, whatever merging would give.

  // A character without a piece becomes the tokens of its bytes if there are 256 of those, or else `unknown`.
  std::vector<Token> fallback_bytes;
  Token unknown = kAbsentToken;
  bool fuse_unknown = false;
};

class Bpe {
 public:
  explicit Bpe(BpeModel model);

  const Vocabulary& vocabulary() const { return model_.vocabulary; }

  // Appends the tokens of a word that is not empty, in O(n log n).
  void encode(std::string_view word, std::vector<Token>& tokens) const;

 private:
  // Most words are one piece. Whether merging really arrives at that piece is found out once.
  enum class Reach : uint8_t { unknown, reached, missed };
  struct Symbol;

  Token find_piece(std::string_view bytes) const;
  void split(std::string_view word, std::vector<Symbol>& symbols) const;
  void merge(std::string_view word, std::vector<Symbol>& symbols) const;
  void emit(std::string_view word, const std::vector<Symbol>& symbols, std::vector<Token>& tokens) const;

  BpeModel model_;
  std::array<Token, 256> byte_pieces_{};
  mutable std::vector<std::atomic<Reach>> reach_;  // [vocabulary size]
};

}  // namespace millrace
