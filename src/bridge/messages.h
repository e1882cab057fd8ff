// The JSON that passes between the binary and the Python package. Both come from one release, so it may change freely.
#pragma once

#include "ask/question.h"
#include "base/json_fwd.h"
#include "openai/call.h"
#include "openai/call_result.h"

namespace millrace {

// From the question's flags, as an object of their keys and a list of texts for each. Throws a usage error.
Question read_question_settings(const Json& settings);

// The tokens, texts and log-probabilities of a call with one prompt, or its embedding.
Json call_message(const Call& call, const CallResult& answer);

Json error_message(const Error& error);

}  // namespace millrace
