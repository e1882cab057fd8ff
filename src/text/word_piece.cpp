#include "text/word_piece.h"

#include "text/unicode.h"

namespace millrace {

WordPiece::WordPiece(WordModel model) : WordEncoder(std::move(model)), lengths_(model_.vocabulary) {}

void WordPiece::encode(std::string_view word, std::vector<Token>& tokens) const {
  if (word.size() > model_.longest_word &&
      unicode::count_characters(word.substr(word.starts_with(' ') ? 1 : 0)) > model_.longest_word) {
    return tokens.push_back(model_.unknown);
  }
  const size_t before = tokens.size();
  while (!word.empty()) {
    size_t size = lengths_.longest_at(word);
    Token piece = kAbsentToken;
    while (size > 0 && (piece = find_piece(word.substr(0, size))) == kAbsentToken) size = unicode::previous(word, size);
    if (piece == kAbsentToken) {
      tokens.resize(before);
      return tokens.push_back(model_.unknown);
    }
    tokens.push_back(piece);
    word.remove_prefix(size);
  }
}

}  // namespace millrace
