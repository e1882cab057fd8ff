#include "grammar/dfa.h"

#include <algorithm>

#include "base/error.h"

namespace millrace::grammar {

void Effort::spend(size_t steps) {
  spent_ += steps;
  if (spent_ > most_) fail("the schema is too complex to enforce");
}

size_t Dfa::interval_of(char32_t code) const {
  return std::ranges::upper_bound(interval_starts, code) - interval_starts.begin() - 1;
}

void Dfa::measure(uint32_t least, Effort& effort) {
  const size_t states = accepts.size();
  effort.spend((size_t{least} + 1) * targets.size());
  distances.assign((size_t{least} + 1) * states, kUnbounded);

  // Breadth first, backwards from the accepting states.
  std::vector<std::vector<uint32_t>> sources(states);
  for (size_t i = 0; i < targets.size(); ++i) sources[targets[i]].push_back(static_cast<uint32_t>(i / columns));
  std::vector<uint32_t> queue;
  const auto reach = [&](uint32_t state, uint32_t distance) {
    if (distances[state] != kUnbounded) return;
    distances[state] = distance;
    queue.push_back(state);
  };
  for (uint32_t state = 0; state < states; ++state) {
    if (accepts[state]) reach(state, 0);
  }
  for (size_t next = 0; next < queue.size(); ++next) {
    for (const uint32_t source : sources[queue[next]]) reach(source, distances[queue[next]] + 1);
  }

  for (size_t row = 1; row <= least; ++row) {
    for (size_t i = 0; i < targets.size(); ++i) {
      const uint32_t onward = distances[(row - 1) * states + targets[i]];
      uint32_t& distance = distances[row * states + i / columns];
      if (onward != kUnbounded) distance = std::min(distance, onward + 1);
    }
  }
  for (const uint32_t distance : distances) {
    if (distance != kUnbounded) longest_distance = std::max(longest_distance, distance);
  }
}

}  // namespace millrace::grammar
