// A chat request's tools: what the template shows, what a schema forces, and how calls are worded in the answer.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "openai/tool_call_reader.h"

namespace millrace {

class Fields;
class GrammarCache;
class TextModel;
struct Generate;

struct ToolUse {
  ToolFormat format = ToolFormat::bare;
  std::vector<std::string> names;
  bool allows_several = true;
};

struct RequestedTools {
  const Json* shown = nullptr;  // For the template.
  std::optional<ToolUse> use;   // Set if the answer is to be searched for calls.
};

// Reads `tools`, `tool_choice` and `parallel_tool_calls`. A call that is required becomes `task`'s grammar.
// Without a `format`, the model's is told from its template and its tokens.
RequestedTools read_tools(Fields& body, const TextModel& text, std::optional<ToolFormat> format, GrammarCache& grammars,
                          Generate& task);

// Words the output of one choice, whole or piece by piece.
class ToolCallWriter {
 public:
  // Calls get ids that follow from `key`.
  ToolCallWriter(const ToolUse& use, uint64_t key) : use_(&use), reader_(use.format, use.names), key_(key) {}

  // Sets `content` and `tool_calls` of a message, or with `is_delta` of a chunk's delta, where there are any.
  void write(std::string_view text, bool last, bool is_delta, Json& message);

  bool has_called() const { return calls_ > 0; }

 private:
  const ToolUse* use_;
  ToolCallReader reader_;
  uint64_t key_;
  int calls_ = 0;
};

uint64_t tool_call_key(std::string_view response_id, uint64_t request_number, size_t choice);

}  // namespace millrace
