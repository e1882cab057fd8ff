// The bodies of OpenAI's responses and errors.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "openai/call.h"
#include "openai/call_result.h"

namespace millrace {

// `answer` is complete and holds no error. `id` is the first member. The call's prompts are read only with `echo` or
// `return_token_ids`.
Json response_body(const Call& call, const CallResult& answer, std::string_view id, int64_t created);

Json usage_body(const ResponseFormat& format, const Usage& usage);

// What results call an ending after which Event::has_cut_string holds.
inline constexpr std::string_view kFieldCut = "field_cut";

// OpenAI has only "stop" and "length"; a choice that was ended for repeating itself counts as cut off.
std::string_view openai_finish_reason(FinishReason reason);
void describe_finish(const Event& end, bool has_tool_calls, Json& choice);

Json embedding_numbers(std::span<const float> embedding);

// {"error": {"message", "type", "param", "code"}}, and the HTTP status that goes with it.
Json error_body(const Error& error);
int http_status(const Error& error);

}  // namespace millrace
