// The adapters of one multiply, laid out for the device.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/backend.h"

namespace millrace::cuda {

// Ranks are padded with zeros to a multiple of this, the depth of one mma.
inline constexpr int kLoraRankStep = 16;

// Offsets count values from the start of LoraPlan::values.
struct LoraAdapter {
  size_t a_at = 0;  // [rank, inputs]: the A of all its matrices, stacked.
  int rank = 0;
  int first_target = 0;
  int targets = 0;
};

struct LoraTarget {
  size_t b_at = 0;  // [outputs, rank]
  int first_rank = 0;
  int rank = 0;
  int first_output = 0;
  int outputs = 0;
};

struct LoraPlan {
  int inputs = 0;
  int max_rank = 0;
  std::vector<LoraAdapter> adapters;  // By id; rank 0 for one that leaves this multiply alone.
  std::vector<LoraTarget> targets;
  std::vector<float> values;
};

LoraPlan plan_lora(std::span<const LoraMatrix> matrices);

}  // namespace millrace::cuda
