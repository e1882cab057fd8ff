// A range of numbers as an automaton over their digits.
#pragma once

#include <optional>

#include "grammar/dfa.h"

namespace millrace::grammar {

struct NumberBound {
  long double value = 0;  // Holds every double and every 64-bit integer.
  bool exclusive = false;

  bool operator==(const NumberBound&) const = default;
};

struct NumberRange {
  std::optional<NumberBound> low;
  std::optional<NumberBound> high;
  std::optional<double> multiple_of;
  bool integers_only = false;

  bool operator==(const NumberRange&) const = default;
};

bool can_enforce_step(double multiple_of);

// Numbers have at most 19 digits before the point, unless the range needs more, and 20 after it. Those that need not be
// whole, nor a multiple, may have an exponent.
Dfa compile_number_range(const NumberRange& range, Effort& effort);

}  // namespace millrace::grammar
