// Turns the body of a chat, completions or embeddings request into engine requests. A parameter is either honoured
// or refused.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "engine/engine_view.h"
#include "openai/call.h"
#include "openai/grammar_cache.h"

namespace millrace {

class Fields;

inline constexpr int kCompletionsDefaultTokens = 16;
inline constexpr int64_t kMaxLogprobsPerCall = 1 << 19;  // Each takes half a kilobyte while its response is made.

struct ParserOptions {
  std::string model_name;                 // In responses. Default: served_model_name().
  bool allow_stream = false;              // Batch files cannot stream.
  bool limits_logprobs = true;            // See kMaxLogprobsPerCall.
  bool check_model_name = false;          // Refuse a `model` that is not served, with the code "model_not_found".
  std::optional<int64_t> now;             // What chat templates see as the time. Default: template_clock().
  std::optional<int> max_tokens;          // For requests that set no limit.
  std::optional<Pooling> pooling;         // For requests that do not say. Default: the model's own.
  std::optional<ToolFormat> tool_format;  // Default: told from the model.
};

// The first --served-model-name, or else MODEL as it was given.
std::string served_model_name(const EngineOptions& options);

class RequestParser {
 public:
  RequestParser(const EngineView& engine, ParserOptions options);

  // `number` sets this call's random draws apart from other calls', unless it brings a seed.
  // Throws Error (invalid_request). Safe on any thread.
  Call parse(Endpoint endpoint, const Json& body, uint64_t number) const;

 private:
  int read_model(Fields& body, ResponseFormat& format) const;
  Generate read_generation(Fields& body, ResponseFormat& format) const;
  void read_stream(Fields& body, ResponseFormat& format) const;
  void read_chat(Fields& body, Call& call) const;
  void read_completions(Fields& body, Call& call) const;
  void read_embeddings(Fields& body, Call& call) const;  // Also to classify.
  void read_pairs(Fields& body, Call& call) const;
  // Keeps the last tokens, where the request asks for that. Returns whether any went.
  bool truncate_prompt(Fields& body, std::vector<Token>& tokens, std::optional<int> max_tokens) const;
  const TextModel& text_for(std::string_view param) const;

  EngineView engine_;
  std::shared_ptr<const TextModel> text_;
  ParserOptions options_;
  mutable GrammarCache grammars_;
};

}  // namespace millrace
