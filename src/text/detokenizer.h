// Token ids to text, piece by piece: holds back unfinished UTF-8 characters and the beginnings of stop strings.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace millrace {

class Tokenizer;

struct DetokenizerOptions {
  std::vector<std::string> stop;
  bool continues_text = false;  // A raw completion: its first token keeps a leading space.
  bool skip_special_tokens = true;
};

// One for each sequence. What it appends is always valid UTF-8: bytes that are not become U+FFFD.
class Detokenizer {
 public:
  explicit Detokenizer(const Tokenizer& tokenizer, const DetokenizerOptions& options = {});

  // Appends to `out` the text that is now certain. Returns true once a stop string has appeared: the text before it
  // has then been appended and nothing more will be. With `may_stop` false (min_tokens), stop strings that end in
  // this token are ordinary text.
  bool push(Token token, std::string& out, bool may_stop = true);

  // Appends what was held back. Call it at the end, whatever the reason for it.
  void finish(std::string& out);

 private:
  // Knuth, Morris and Pratt's search, so that the cost for each byte does not grow with the stop string.
  struct StopString {
    std::string text;
    std::vector<uint32_t> fallback;
    size_t matched = 0;

    explicit StopString(std::string stop);
    bool advance(char byte);
  };

  bool release(size_t searched, std::string& out, bool may_stop);

  const Tokenizer* tokenizer_;
  std::vector<StopString> stops_;
  bool skip_special_;
  bool strip_space_;
  bool stopped_ = false;
  std::string partial_;  // The first bytes of a character.
  std::string held_;     // Whole characters that may begin a stop string.
};

// The whole text at once.
std::string detokenize(const Tokenizer& tokenizer, std::span<const Token> tokens,
                       const DetokenizerOptions& options = {});

}  // namespace millrace
