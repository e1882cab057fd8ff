// A JSON Schema in few tokens, for a prompt.
#pragma once

#include <string>

#include "base/json_fwd.h"

namespace millrace {

// The shape of a document, with each field's description and limits beside it. Throws for a malformed schema.
std::string describe_schema(const Json& schema);

}  // namespace millrace
