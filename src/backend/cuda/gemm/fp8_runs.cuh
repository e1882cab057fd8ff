// FP8 results straight from a gated multiply. A tile does not know its rows' largest values, so each run of a row takes
// a scale of its own. Scales are powers of kLoosestFp8Scale apart: most runs of a row then agree, and level_runs has
// few to rescale. That loses nothing but the last bits of values under 1/200 of the row's largest.
#pragma once

#include "backend/cuda/device/numbers.cuh"

namespace millrace::cuda {

// The smallest scale that `largest` fits. One step serves values from 0.22 to 28, which is where most models' lie.
__device__ __forceinline__ float run_scale(float largest) {
  constexpr unsigned kStep = 7, kLeastExponent = 4;  // As FP32 holds them, so that 127 - 4 is among them.
  static_assert(1 << kStep == kLoosestFp8Scale);
  const unsigned needed = (__float_as_uint(largest * (1 / kFp8Max)) + 0x7FFFFF) >> 23;
  const unsigned exponent = (max(needed, kLeastExponent) - kLeastExponent + kStep - 1) / kStep * kStep + kLeastExponent;
  return largest < INFINITY ? __uint_as_float(exponent << 23) : NAN;
}

}  // namespace millrace::cuda
