// Questions as calls of OpenAI's API, and the responses as answers. It uses none of any one server's extensions.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ask/answerer.h"

namespace millrace {

// Throws a usage error for what takes an engine: a tokenizer, or control of the sampling.
void check_for_server(const Question& question);

CallInquiry call_for_row(const RowInquiry& row, const std::string& model, uint64_t seed);

// Both throw Error (failure) for a response that is not in OpenAI's format.
Answer answer_for_row(const Question& question, std::string_view response);
Answer answer_for_call(std::string_view response);

}  // namespace millrace
