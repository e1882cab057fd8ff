// Shell completion. The shells' scripts ask `millrace __complete WORD...`, so they never fall behind the flags.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "settings/flags.h"

namespace millrace {

// What the last of a command's `words` could become; the caller keeps those that start with it. With none, the shell
// offers files.
std::vector<std::string> completion_candidates(const Flags& flags, std::span<const std::string> words);

}  // namespace millrace
