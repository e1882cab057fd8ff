// A row-major weight matrix on the device, and the multiply that every large batch ends in.
#pragma once

#include "backend/backend.h"
#include "backend/cuda/device/device.h"
#include "backend/cuda/experts/expert_plan.h"

namespace millrace::cuda {

// A gated matrix alternates this many gate rows with as many up rows. In both operand orders of the tensor cores,
// one thread then holds a gate value and its partner.
inline constexpr int kGateInterleave = 8;

struct Matrix {
  Tensor values;  // [stacked rows, inputs]: the activations' type, or 8 bits with one scale a row.
  Activation gate = Activation::none;
  bool constant = true;  // No kernel writes it any more, so it may be read before the previous kernel ends.
};

// Linear, for a range of the output's columns: `out` and `bias` point at the range's first column.
struct Multiply {
  Tensor in;  // Of the matrix's type, but that on Kernels::sm80 an fp8 matrix takes 16 bits.
  const float* bias = nullptr;
  bool accumulate = false;
  Tensor out;
  int out_stride = 0;  // Elements from one row of `out` to the next.

  // Optional: each tile of rows is multiplied by its expert's share of the matrix, which gives `out.cols` results.
  const ExpertTile* tiles = nullptr;
  int tile_rows = 0;
  bool tiles_are_written = false;  // An earlier multiply has waited for them, so they may be read at once.

  // If `out` is fp8: where the scale of each run of kFp8RunCols goes, in place of `out.scales`. See level_runs.
  float* run_scales = nullptr;

  // The stacked rows that give `out`.
  constexpr int weight_rows(const Matrix& matrix) const {
    return tiles == nullptr ? matrix.values.rows : out.cols * (matrix.gate == Activation::none ? 1 : 2);
  }
};

// Picks the kernel for the card and the shape. Leaves Device::scratch alone.
void multiply(Device& device, const Matrix& matrix, const Multiply& op);

// The kernels for cards other than Hopper.
void multiply_mma(Device& device, const Matrix& matrix, const Multiply& op);

}  // namespace millrace::cuda
