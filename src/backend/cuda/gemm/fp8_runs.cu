#include "backend/cuda/gemm/fp8_runs.cuh"

#include "backend/cuda/device/launch.cuh"
#include "backend/cuda/gemm/gemm_sm90.h"

namespace millrace::cuda {
namespace {

constexpr int kLevelWarps = 4;
constexpr int kRunChunks = kFp8RunCols / 16;

__device__ uint32_t rescaled(uint32_t codes, float factor) {
  const float2 low = unpack2<F16>(fp8x2_to_f16x2(codes)), high = unpack2<F16>(fp8x2_to_f16x2(codes >> 16));
  return pack4_fp8(low.x * factor, low.y * factor, high.x * factor, high.y * factor);
}

// A warp for each row, from the last, which is still in L2.
__global__ void __launch_bounds__(32 * kLevelWarps) level_runs_kernel(const float* run_scales, Tensor out) {
  start_next_kernel();
  wait_for_previous_kernel();
  const int row = out.rows - 1 - static_cast<int>(blockIdx.x * kLevelWarps + threadIdx.x / 32);
  if (row < 0) return;
  const int lane = static_cast<int>(threadIdx.x % 32), runs = ceil_div(out.cols, kFp8RunCols);
  const float* scales = run_scales + static_cast<size_t>(row) * runs;
  float largest = 0, least = INFINITY;
#pragma unroll 4
  for (int run = lane; run < runs; run += 32) {
    largest = max_or_nan(largest, scales[run]);
    least = fminf(least, scales[run]);
  }
  largest = warp_reduce(largest, MaxOrNan{});
  if (lane == 0) out.scales[row] = largest;
  if (!__any_sync(kAllLanes, least < largest)) return;

  constexpr int kAtOnce = 4;
  auto* chunks = static_cast<uint4*>(out.data) + static_cast<size_t>(row) * (out.cols / 16);
  for (int first = lane; first < out.cols / 16; first += 32 * kAtOnce) {
    float factors[kAtOnce];
    uint4 codes[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int chunk = first + 32 * i;
      factors[i] = chunk < out.cols / 16 ? scales[chunk / kRunChunks] * (1 / largest) : 1.0F;
      if (factors[i] < 1) codes[i] = chunks[chunk];
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (factors[i] >= 1) continue;
      chunks[first + 32 * i] = {rescaled(codes[i].x, factors[i]), rescaled(codes[i].y, factors[i]),
                                rescaled(codes[i].z, factors[i]), rescaled(codes[i].w, factors[i])};
    }
  }
}

}  // namespace

void level_runs(Device& device, const float* run_scales, Tensor out) {
  launch(device, level_runs_kernel, {dim3(ceil_div(out.rows, kLevelWarps)), dim3(32 * kLevelWarps)}, run_scales, out);
}

}  // namespace millrace::cuda
