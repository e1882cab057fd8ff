// A plain JSON Schema validator that shares no code with src/grammar, to judge what the masks let through.
#pragma once

#include "base/json_fwd.h"

namespace millrace::fuzz {

// False only where it is sure. It leaves out `format`, and gives up on endless references and slow patterns.
bool may_be_valid(const Json& schema, const Json& document);

}  // namespace millrace::fuzz
