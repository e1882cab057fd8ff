#include "text/unigram.h"

#include <algorithm>

#include "text/unicode.h"

namespace millrace {
namespace {

constexpr double kUnknownPenalty = 10;  // Below the least likely piece.

// The best way to cut a word up to some byte.
struct BestCut {
  double score = 0;
  uint32_t size = 0;           // Of its last piece. 0: there is no way yet.
  Token piece = kAbsentToken;  // Absent for a character that has none.
};

}  // namespace

Unigram::Unigram(WordModel model)
    : WordEncoder(std::move(model)),
      lengths_(model_.vocabulary),
      unknown_score_(std::ranges::min(model_.scores) - kUnknownPenalty) {}

void Unigram::encode(std::string_view word, std::vector<Token>& tokens) const {
  thread_local std::vector<BestCut> storage;
  std::vector<BestCut>& cuts = storage;
  cuts.assign(word.size() + 1, {});
  for (size_t begin = 0, first = 0; begin < word.size(); begin += first) {
    const auto offer = [&](size_t size, Token piece) {
      const double score = cuts[begin].score + (piece == kAbsentToken ? unknown_score_ : model_.scores[piece]);
      BestCut& cut = cuts[begin + size];
      if (cut.size == 0 || score > cut.score) cut = {score, static_cast<uint32_t>(size), piece};
    };
    const std::string_view rest = word.substr(begin);
    first = unicode::decode(rest, 0).size;
    offer(first, find_piece(rest.substr(0, first)));
    for (size_t size = lengths_.longest_at(rest); size > first; size = unicode::previous(rest, size)) {
      if (const Token piece = find_piece(rest.substr(0, size)); piece != kAbsentToken) offer(size, piece);
    }
  }

  const auto before = std::ssize(tokens);
  bool next_is_unknown = false;
  for (size_t end = word.size(); end > 0; end -= cuts[end].size) {
    const BestCut& cut = cuts[end];
    if (cut.piece != kAbsentToken) {
      tokens.push_back(cut.piece);
    } else if (!model_.fallback_bytes.empty()) {
      for (size_t i = 1; i <= cut.size; ++i) {
        tokens.push_back(model_.fallback_bytes[static_cast<uint8_t>(word[end - i])]);
      }
    } else if (!next_is_unknown) {
      tokens.push_back(model_.unknown);
    }
    next_is_unknown = cut.piece == kAbsentToken;
  }
  std::reverse(tokens.begin() + before, tokens.end());
}

}  // namespace millrace
