// BERT's way to encode a word: the longest piece that fits, again and again. If none does, the whole word is unknown.
#pragma once

#include "text/word_model.h"

namespace millrace {

class WordPiece final : public WordEncoder {
 public:
  explicit WordPiece(WordModel model);
  void encode(std::string_view word, std::vector<Token>& tokens) const override;

 private:
  PieceLengths lengths_;
};

}  // namespace millrace
