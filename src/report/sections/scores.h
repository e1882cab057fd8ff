// Scores, as the quality sections and the verdict both see them.
#pragma once

#include <string>
#include <vector>

#include "report/sections/views.h"

namespace millrace::report {

using Scores = std::vector<const Score*>;

// The scores without a fault, a group for each test.
std::vector<Scores> scores_by_test(const Results& results);

std::string score_label(const Names& names, const Score& score);
std::string score_text(const Score& score);  // "61.5%", "7.25"

// Those of `cells` for which `score` speaks.
Cells cells_scored_by(const Cells& cells, const Score& score);

}  // namespace millrace::report
