// Integer helpers and counter-based random bits, shared by host and device code.
#pragma once

#include <cstdint>

namespace millrace {

template <typename T>
constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

// 64 random bits that depend on `key` and `counter` alone: output number `counter` of SplitMix64 seeded with `key`.
// Nest calls to derive keys, as in random_bits(random_bits(seed, row), position).
constexpr uint64_t random_bits(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31);
}

}  // namespace millrace
