// What is evaluated, under which names, and what each is held against.
#pragma once

#include <vector>

#include "eval/task.h"

namespace millrace::eval {

// One for each of `engines` and each of its adapters. A model's unquantised form comes first and is the baseline of its
// other forms; its own baseline is the first model's.
std::vector<Candidate> list_candidates(std::vector<EngineOptions> engines);

}  // namespace millrace::eval
