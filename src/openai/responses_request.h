// A request of OpenAI's Responses API, as the chat request that means the same.
#pragma once

#include "base/json_fwd.h"

namespace millrace {

class Fields;

// Reads all of `body` but its model and its bookkeeping. What needs stored state or a hosted tool is refused by name.
// `settings` gets the members that a response repeats.
Json chat_body_of_responses(Fields& body, Json& settings);

}  // namespace millrace
