// Separates a chat reply into its reasoning, its text and its tool calls, as it arrives.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "openai/call.h"

namespace millrace {

struct ReplyParts {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> calls;
};

// The result does not depend on how the reply is cut into pieces.
class ReplyReader {
 public:
  // `format` must outlive the reader. Calls get ids that follow from `key`.
  ReplyReader(const ResponseFormat& format, uint64_t key);

  // Returns what is now certain. With `last`, that is all the rest.
  ReplyParts feed(std::string_view text, bool last);

  int calls() const { return calls_; }

 private:
  enum class Phase { start, opened, reasoning, closed, answer };

  std::string take_reasoning(bool last);

  const ResponseFormat* format_;
  uint64_t key_;
  Phase phase_;
  std::string held_;
  std::optional<ToolCallReader> tools_;
  int calls_ = 0;
};

uint64_t reply_key(std::string_view response_id, uint64_t request_number, size_t choice);

// Sets `reasoning`, `content` and `tool_calls` of a message, or of a chunk's delta, where there are any.
// A delta's calls are numbered from `first_call`.
void describe_reply(ReplyParts parts, std::optional<int> first_call, Json& message);

}  // namespace millrace
