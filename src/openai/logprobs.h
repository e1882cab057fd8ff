// Tokens and their log-probabilities, in the two shapes that OpenAI's API has for them.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "base/json_fwd.h"
#include "openai/call.h"

namespace millrace {

// What `echo` shows for a prompt that came as ids. Empty without a tokenizer.
std::string decode_prompt(const ResponseFormat& format, std::span<const Token> tokens);

// The `logprobs` of a chat choice, or of one of its chunks. The entries' bytes join to the choice's text, and go
// beyond it only where a stop string was cut off. `starts_reply`: the choice had no event before this one.
Json chat_logprobs(const ResponseFormat& format, const Event& event, bool starts_reply);

// The `logprobs` of a completions choice, or of one of its chunks. With `echoes`, the prompt comes first.
// `text_offset` counts the characters so far, and is moved on.
Json completion_logprobs(const Call& call, size_t request, bool echoes, const Event& event, size_t& text_offset);

// vLLM's `prompt_logprobs`: null, and then for each further token a map from ids to scores.
Json prompt_logprobs_body(const ResponseFormat& format, const Event& event);

}  // namespace millrace
