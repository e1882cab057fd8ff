// The kernel that runs a chain, and how it sees a weight.
#pragma once

#include <cuda.h>

#include "backend/cuda/chain/chain_plan.h"
#include "backend/cuda/gemm/matrix.h"
#include "backend/cuda/quantized/quantized_plan.h"

namespace millrace::cuda {

// Either a row-major matrix, or parts of one integer segment each that take their inputs in the natural order.
struct ChainedWeight {
  struct Part {
    TiledSegment segment;
    int first_output = 0;
    int rows = 0;
  };

  Matrix matrix;  // Of tiles, only the gate.
  Part parts[kMaxStreamParts];
  int part_count = 0;

  ChainedShape shape() const;
};

// `barrier` is a word of device memory that starts as zero and that only chains use.
void run_chain(Device& device, const ChainPlan& plan, std::span<const Link> links,
               std::span<const ChainedWeight> weights, uint32_t* barrier);

}  // namespace millrace::cuda
