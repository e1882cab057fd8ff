// Arrays of bell-shaped random numbers, in any of the element types that layouts hold.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>

#include "base/bytes.h"
#include "base/dtype.h"

namespace millrace {

struct Distribution {
  int bits = 0;  // Unsigned integers of this width, as a bit stream; or 0, for numbers of type `dtype`.
  DType dtype = DType::f32;
  float mean = 0;
  float deviation = 0;       // No value is more than 3.5 of these from the mean.
  bool either_sign = false;  // Half the values are negated. Integers must then be bytes, and are signed.

  auto operator<=>(const Distribution&) const = default;
};

Bytes fresh_random_array(const Distribution& distribution, size_t count, uint64_t seed);

// A window, placed by `seed`, on an endless repetition of 8 MiB that the whole process shares.
Bytes pooled_random_array(const Distribution& distribution, size_t count, uint64_t seed);

}  // namespace millrace
