// What a random sample without replacement proves of the rest. docs/cascades.md has the argument.
#pragma once

#include <cstdint>

namespace millrace {

struct Audit {
  // The chance that the sample holds at most `found` of `marked` rows.
  double chance_of_at_most(int64_t found, int64_t marked) const;

  // Go through the rows in any order that was fixed before the sample was drawn, and stop at the first sampled fault
  // beyond this many. Then more than `allowed` unsampled faults were passed with a chance of at most `risk`.
  // -1: the sample is too small to pass any row. `size`: no number of faults is too many.
  int64_t tolerated_faults(int64_t allowed, double risk) const;

  // The population has at least, or at most, this many marked rows, except with a chance of `risk`.
  int64_t fewest_marked(int64_t found, double risk) const;
  int64_t most_marked(int64_t found, double risk) const;

  int64_t population = 0;
  int64_t size = 0;
};

}  // namespace millrace
