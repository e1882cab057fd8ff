// Hopper's multiply kernels. Their 16-bit results must be aligned to 16 bytes in every row.
#pragma once

#include "backend/cuda/gemm/gemm_sm90_plan.h"
#include "backend/cuda/gemm/matrix.h"

namespace millrace::cuda {

// An FP8 matrix's scales are allocated with this many to spare, so that kernels read whole pairs of tiles.
inline constexpr int kScalePadding = 512;

void multiply_sm90(Device& device, const TiledPlan& plan, const Matrix& matrix, const Multiply& op);
void multiply_sm90(Device& device, const StreamedPlan& plan, const Matrix& matrix, const Multiply& op);

// Gives each row of `out` the largest of its runs' scales, and rescales the runs that had another.
void level_runs(Device& device, const float* run_scales, Tensor out);

}  // namespace millrace::cuda
