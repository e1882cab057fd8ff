#include "text/frame.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace millrace {

FramedText put_in_frame(const Frame& frame, std::span<const Token> first, std::span<const Token> second,
                        std::optional<int> limit) {
  const int64_t own = std::ranges::count(frame, -1, &FramePart::text);
  const int64_t length = own + std::ssize(first) + std::ssize(second);
  std::array texts = {first, second};
  FramedText result;
  if (limit && length > *limit) {
    if (*limit < std::ssize(frame)) {
      fail_request("", "a limit of {} tokens leaves no room for text beside the tokenizer's own {}", *limit, own);
    }
    const auto room = static_cast<size_t>(*limit - own);
    const size_t shorter = first.size() > second.size() ? 1 : 0;
    texts[shorter] = texts[shorter].first(std::min(texts[shorter].size(), room / 2));
    texts[1 - shorter] = texts[1 - shorter].first(room - texts[shorter].size());
    result.cut_tokens = length - *limit;
  }
  result.tokens.reserve(length - result.cut_tokens);
  for (const FramePart& part : frame) {
    const std::span<const Token> tokens = part.text < 0 ? std::span(&part.token, 1) : texts[part.text];
    if (part.type == 1 && result.second_text == 0) result.second_text = static_cast<int>(result.tokens.size());
    result.tokens.insert(result.tokens.end(), tokens.begin(), tokens.end());
  }
  return result;
}

}  // namespace millrace
