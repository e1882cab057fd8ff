// What kernel choice may know about a card. Plain data, so that choices can be tested without one.
#pragma once

#include <cstddef>

namespace millrace::cuda {

// The first two also run on later cards.
enum class Kernels {
  sm80,  // mma.sync in 16 bits
  sm89,  // and in FP8
  sm90,  // wgmma, TMA, clusters, programmatic dependent launch: Hopper alone
};

struct Target {
  Kernels kernels = Kernels::sm90;
  int sm_count = 132;
  bool deterministic = false;
  double bytes_per_s = 3.35e12;  // Of its memory, nominally.
};

// What kernels other than Hopper's may use in a block: the limit of sm_86 and sm_89.
inline constexpr size_t kPortableSharedBytes = size_t{99} * 1024;

}  // namespace millrace::cuda
