// Whether a finished value meets a schema. It checks what masks cannot enforce, and what another server has written.
#pragma once

#include <optional>
#include <string>

#include "grammar/schema.h"

namespace millrace::grammar {

// Where `value` breaks which keyword of `part`, if it does. It quotes no value. Throws Error if that takes too long.
std::optional<std::string> find_violation(const Schema& schema, const Json& part, const Json& value);

}  // namespace millrace::grammar
