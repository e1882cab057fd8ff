// What turns one word into tokens: the data of each kind of model, and the interface that they share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/vocabulary.h"

namespace millrace {

struct WordModel {
  enum class Kind { bpe, word_piece, unigram };

  Kind kind = Kind::bpe;
  Vocabulary vocabulary;  // A piece that begins a word is held with a space before it, also in WordPiece.

  // BPE: two neighbours merge if `merges` lists the pair. Where there are `ranks` [vocabulary size] instead, as in
  // SentencePiece, they merge if together they spell a piece.
  MergeTable merges;
  std::vector<uint32_t> ranks;
  bool byte_level = false;   // A word starts as bytes, not as characters.
  bool whole_words = false;  // A word that is a piece is that piece, whatever merging would give.

  std::vector<double> scores;  // Unigram: each piece's log-probability.
  size_t longest_word = 100;   // WordPiece: a word of more characters is `unknown`.

  // A character without a piece becomes the tokens of its bytes if there are 256 of those, or else `unknown`.
  std::vector<Token> fallback_bytes;
  Token unknown = kAbsentToken;
  bool fuse_unknown = false;

  bool marks_spaces() const { return !byte_level && kind != Kind::word_piece; }  // As SentencePiece does.
};

class WordEncoder {
 public:
  explicit WordEncoder(WordModel model) : model_(std::move(model)) {}
  virtual ~WordEncoder() = default;

  const WordModel& model() const { return model_; }

  // Appends the tokens of a word that is not empty.
  virtual void encode(std::string_view word, std::vector<Token>& tokens) const = 0;

 protected:
  // Never a control token.
  Token find_piece(std::string_view bytes) const {
    const Token token = model_.vocabulary.find(bytes);
    return token == kAbsentToken || model_.vocabulary.kind(token) == Vocabulary::Kind::control ? kAbsentToken : token;
  }

  WordModel model_;
};

}  // namespace millrace
