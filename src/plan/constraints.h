// Judges options against the user's constraints, and ranks them.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "plan/question.h"
#include "plan/results.h"

namespace millrace {

// By task: the user's own score for the format, else their own for the 16-bit model, else the lowest published one.
// Of their own, one with the same cache comes first. Harnesses differ by several points, so published scores decide a
// threshold and never a rank.
std::map<std::string, OptionScore> choose_scores(const Candidate& model, const std::string& quantization,
                                                 bool fp8_cache, std::span<const MeasuredScore> own);

// Throws, with the near matches, for a task that nothing has a score for.
void check_tasks(const Constraints& constraints, const Catalogue& catalogue, std::span<const MeasuredScore> own);

void add_obstacles(const Constraints& constraints, PlanOption& option);

// Whether its price is of an interruptible tier, which is not ranked against the others.
bool has_batch_price(const PlanOption& option);

// Those that meet the constraints first; then by cost, or without a price by time.
void rank_options(std::vector<PlanOption>& options);

}  // namespace millrace
