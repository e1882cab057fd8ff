// The ready-made sweeps of `--suite`.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "bench/sweep.h"

namespace millrace {

// "quick" puts the same few loads on every engine. "full" puts many on a model's first engine, and on each other one
// just those that compare formats.
std::vector<Stage> suite_stages(std::string_view suite, const std::vector<EngineOptions>& engines);

// For "full" where no list of formats is given: each engine, then the same with one thing changed at a time.
std::vector<EngineOptions> vary_formats(const std::vector<EngineOptions>& engines);

// Suites are sized for a GPU. This is a load of theirs with fewer requests, or nothing if it would still take too long.
std::optional<Load> sized_for_cpu(Load load);

}  // namespace millrace
