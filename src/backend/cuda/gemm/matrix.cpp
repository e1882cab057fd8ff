#include "backend/cuda/gemm/matrix.h"

#include <cstdint>

#include "backend/cuda/gemm/gemm_sm90.h"

namespace millrace::cuda {

void multiply(Device& device, const Matrix& matrix, const Multiply& op) {
  if (op.in.rows == 0) return;
  const bool aligned = op.out.dtype == DType::f32 || (op.out.cols % 8 == 0 && op.out_stride % 8 == 0 &&
                                                      reinterpret_cast<uintptr_t>(op.out.data) % 16 == 0);
  if (device.target().kernels != Kernels::sm90 || !aligned) return multiply_mma(device, matrix, op);
  MILLRACE_CHECK(op.in.dtype == matrix.values.dtype && op.in.cols == matrix.values.cols);
  GemmShape shape = {op.in.rows,
                     op.weight_rows(matrix),
                     static_cast<int>(op.in.row_bytes()),
                     matrix.gate != Activation::none,
                     op.tiles != nullptr,
                     op.out.dtype == DType::fp8};
  // Small tiles of experts load the device as one matrix of all their weights would.
  if (shape.by_expert && op.tile_rows == kStreamedExpertRows)
    shape = {op.tile_rows, shape.outputs * (op.in.rows / op.tile_rows), shape.row_bytes, shape.gated};
  std::visit([&](const auto& plan) { multiply_sm90(device, plan, matrix, op); },
             plan_gemm_sm90(device.target(), shape));
}

}  // namespace millrace::cuda
