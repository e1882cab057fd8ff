// Separates the tool calls in a model's output from its other text, as the output arrives.
//
// A call is given out whole, once its JSON is complete and valid; whatever turns out not to be a call stays text.
// So the result does not depend on how the output is cut into pieces.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace millrace {

enum class ToolFormat {
  mistral,  // [TOOL_CALLS] [{"name": ..., "arguments": {...}}, ...]
  llama,    // {"name": ..., "parameters": {...}} at the start, or after <|python_tag|>; several are joined by ";".
  qwen,     // <tool_call>{"name": ..., "arguments": {...}}</tool_call>
  bare,     // What a schema forces: one such object, or an array of them, and nothing else.
};

// What --tool-call-parser calls each format but the last.
inline constexpr std::array<std::string_view, 3> kToolParserNames = {"mistral", "llama3_json", "hermes"};

std::optional<ToolFormat> find_tool_format(std::string_view parser_name);

std::string_view call_marker(ToolFormat format);

struct ToolCall {
  std::string name;
  std::string arguments;  // A JSON object as the model wrote it, so that no number is rounded.
  std::string id;
};

struct ToolOutput {
  std::string content;
  std::vector<ToolCall> calls;
};

// Follows the nesting of JSON text, a character at a time.
struct JsonNesting {
  void step(char c);

  int depth = 0;
  bool in_string = false;
  bool escaped = false;
};

class ToolCallReader {
 public:
  // JSON without a marker before it is a call only if it has one of these `names`, which must outlive the reader.
  ToolCallReader(ToolFormat format, const std::vector<std::string>& names);

  // Returns what is now certain. With `last`, that is all the rest.
  ToolOutput feed(std::string_view text, bool last);

 private:
  enum class Phase { start, text, value, after_call };

  // Each returns false if it needs more text.
  bool read_start();
  bool read_text(ToolOutput& output);
  bool read_value(ToolOutput& output);
  bool read_separator();

  void begin_value(size_t position, bool marked);
  bool read_calls(std::string_view json, std::vector<ToolCall>& calls) const;

  std::string_view opener_;
  std::string_view closer_;
  bool may_be_unmarked_;
  const std::vector<std::string>* names_;

  Phase phase_ = Phase::start;
  std::string held_;
  size_t value_start_ = 0;  // In `held_`, like `scanned_`.
  size_t scanned_ = 0;
  bool marked_ = false;
  JsonNesting nesting_;
};

}  // namespace millrace
