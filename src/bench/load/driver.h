// Sends a load's requests when they are due, and collects their traces.
#pragma once

#include <cstdint>
#include <deque>

#include "bench/load/load.h"
#include "bench/load/prompts.h"
#include "bench/target/target.h"

namespace millrace {

struct Measurement {
  BenchClock::time_point start;
  std::deque<Trace> traces;
  TargetCounters before;
  TargetCounters after;
};

// What becomes of the requests that are in flight when a load's duration ends.
enum class Stragglers { finish, cancel };

// `key` seeds Poisson arrivals. These are timed from when they were due, however late `concurrency` lets them go:
// a slow target cannot hide its queue. A load needs `num_prompts` or `duration`.
Measurement drive(Target& target, const Load& load, const PromptSource& prompts, uint64_t key,
                  Stragglers stragglers = Stragglers::finish);

}  // namespace millrace
