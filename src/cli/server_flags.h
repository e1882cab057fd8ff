// What the commands that call a server have in common.
#pragma once

#include <cstdlib>
#include <string>
#include <string_view>

#include "base/error.h"
#include "cli/flags.h"

namespace millrace {

// The key in the environment's `variable`, which need exist only if `flag` named it.
inline std::string read_api_key(const Flags& flags, std::string_view flag, const std::string& variable) {
  const char* key = std::getenv(variable.c_str());
  if (key == nullptr && flags.given(flag)) fail_usage("{}: the environment has no variable of that name", flag);
  return key != nullptr ? key : "";
}

}  // namespace millrace
