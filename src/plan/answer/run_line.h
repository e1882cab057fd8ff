// The shell command that runs an option.
#pragma once

#include <string>

#include "plan/question.h"

namespace millrace {

// Where several cards are needed, it is the first one's.
std::string run_line(const PlanQuestion& question, const EngineOptions& engine, const Hardware& hardware,
                     const PlanOption& option);

}  // namespace millrace
