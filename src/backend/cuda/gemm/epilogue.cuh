// How the mma.sync kernels finish: eight neighbouring results of a row at a time.
#pragma once

#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/gemm/matrix.h"

namespace millrace::cuda {

struct MmaEpilogue {
  void* out = nullptr;
  const float* bias = nullptr;
  DType dtype = DType::bf16;
  int cols = 0;
  int stride = 0;
  bool accumulate = false;

  // Columns [col, col + 8) of `row`, as far as they exist.
  __device__ __forceinline__ void store(int row, int col, const float (&values)[8]) const {
    if (col >= cols) return;
    const size_t at = static_cast<size_t>(row) * stride + col;
    if (dtype == DType::f32) {
      store_as(static_cast<float*>(out) + at, col, values);
    } else if (dtype == DType::bf16) {
      store_as(static_cast<Bf16*>(out) + at, col, values);
    } else {
      store_as(static_cast<F16*>(out) + at, col, values);
    }
  }

 private:
  template <typename T>
  __device__ __forceinline__ void store_as(T* to, int col, const float (&values)[8]) const {
    struct alignas(16) Eight {
      T at[8];
    };
    const auto result = [&](int i, T before) {
      const float biased = __fadd_rn(values[i], bias == nullptr ? 0.0F : bias[col + i]);
      return static_cast<T>(accumulate ? __fadd_rn(biased, static_cast<float>(before)) : biased);
    };
    if (col + 8 <= cols && reinterpret_cast<uintptr_t>(to) % 16 == 0) {
      Eight eight{};
      if (accumulate) eight = *reinterpret_cast<const Eight*>(to);
#pragma unroll
      for (int i = 0; i < 8; ++i) eight.at[i] = result(i, eight.at[i]);
      *reinterpret_cast<Eight*>(to) = eight;
      return;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (col + i < cols) to[i] = result(i, accumulate ? to[i] : T{});
    }
  }
};

inline MmaEpilogue make_epilogue(const Multiply& op, int cols) {
  return {op.out.data, op.bias, op.out.dtype, cols, op.out_stride, op.accumulate};
}

// Eight floats from a 16-byte boundary.
__device__ __forceinline__ void load_eight(const float* from, float (&values)[8]) {
  const float4 low = reinterpret_cast<const float4*>(from)[0];
  const float4 high = reinterpret_cast<const float4*>(from)[1];
  const float loaded[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i] = loaded[i];
}

}  // namespace millrace::cuda
