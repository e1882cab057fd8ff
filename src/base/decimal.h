// Floats as people read them: 0.1, and not the 0.10000000149 that widening gives.
#pragma once

#include <charconv>

namespace millrace {

// The number that prints with the fewest digits and reads back as `value`.
inline double shortest_decimal(float value) {
  char digits[32];
  double result = value;
  std::from_chars(digits, std::to_chars(digits, digits + sizeof(digits), value).ptr, result);
  return result;
}

}  // namespace millrace
