// The JSON that passes between the binary and the Python package. Both come from one release, so it may change freely.
#pragma once

#include "base/json_fwd.h"
#include "job/result.h"
#include "job/spec.h"
#include "openai/call.h"
#include "openai/call_result.h"

namespace millrace {

// What a table job asks of each row, under the names of the Python API's arguments. Reading checks it.
Json question_message(const JobSpec& spec);
JobSpec read_question_message(const Json& message);

// The tokens, texts and log-probabilities of a call with one prompt, or its embedding.
Json call_message(const Call& call, const CallResult& answer);

struct RowReply {
  RowResult result;
  Usage usage;
};

Json row_message(const RowReply& reply, bool has_schema);
RowReply read_row_message(const Json& message);

Json error_message(const Error& error);
Error read_error_message(const Json& message);

}  // namespace millrace
