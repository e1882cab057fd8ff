// SentencePiece's unigram model: a word becomes the pieces whose scores have the highest sum.
#pragma once

#include "text/word_model.h"

namespace millrace {

class Unigram final : public WordEncoder {
 public:
  explicit Unigram(WordModel model);
  void encode(std::string_view word, std::vector<Token>& tokens) const override;

 private:
  PieceLengths lengths_;
  double unknown_score_;
};

}  // namespace millrace
