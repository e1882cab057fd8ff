// The control tokens that a tokenizer puts around one text or a pair, and cutting the whole to a length.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/dtype.h"

namespace millrace {

struct FramedText {
  std::vector<Token> tokens;
  int second_text = 0;     // Where BERT's token type 1 starts. 0: nowhere.
  int64_t cut_tokens = 0;  // How many of the texts' were dropped to meet the limit.
};

struct FramePart {
  int text = -1;  // 0 or 1: the place of that text. Otherwise this is `token`.
  Token token = 0;
  uint8_t type = 0;
};

using Frame = std::vector<FramePart>;

// `limit` counts the frame's own tokens. Of two texts the longer is cut first, as in transformers.
FramedText put_in_frame(const Frame& frame, std::span<const Token> first, std::span<const Token> second,
                        std::optional<int> limit);

}  // namespace millrace
