// Attention within whole sequences. A warp takes 16 queries of one head through their keys, 16 at a time, with an
// online softmax. Texts to embed are short, so it reads its fragments straight from memory and shares nothing.
#include "backend/cuda/device/launch.cuh"
#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/encoder/encoder_ops.h"

namespace millrace::cuda {
namespace {

constexpr int kEncoderWarps = 4;
// Finite, so that a query which has seen no key yet gets weights of 0 and not NaN.
constexpr float kMaskedScore = -1e30F;
constexpr float kNoBestScore = -1e29F;

__device__ __forceinline__ uint32_t transposed_8x8(uint32_t fragment) {
  uint32_t result;
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(fragment));
  return result;
}

template <typename T, int Dim>
__global__ void __launch_bounds__(kEncoderWarps * 32, 4)
    encoder_attention_kernel(EncoderAttention op, const EncoderTile* tiles, int tile_count) {
  start_next_kernel();
  wait_for_previous_kernel();
  const int task = static_cast<int>(blockIdx.x * kEncoderWarps + threadIdx.x / 32);
  if (task >= tile_count * op.heads) return;
  const EncoderTile tile = tiles[task / op.heads];
  const int head = task % op.heads;
  const int group = static_cast<int>(threadIdx.x % 32 / 4);  // A fragment's row,
  const int pair = static_cast<int>(threadIdx.x % 4);        // and its pair of columns.

  // In words of two values. Places past the sequence's end read its last row, and are masked.
  const int width = op.heads * Dim / 2;
  const auto row_at = [&](int place) {
    return static_cast<const uint32_t*>(op.qkv.data) +
           static_cast<size_t>(tile.first_row + min(place, tile.length - 1)) * 3 * width + head * Dim / 2 + pair;
  };

  uint32_t queries[Dim / 16][4];
#pragma unroll
  for (int d = 0; d < Dim / 16; ++d) {
#pragma unroll
    for (int i = 0; i < 4; ++i) queries[d][i] = row_at(tile.first_query + group + i % 2 * 8)[8 * d + i / 2 * 4];
  }

  const int reach = op.reach > 0 ? op.reach : tile.length;
  const int end = min(tile.first_query + kEncoderTileQueries + reach, tile.length);
  float sums[Dim / 8][4] = {};
  float best[2] = {kNoBestScore, kNoBestScore};
  float total[2] = {};
  for (int first = max(tile.first_query - reach, 0); first < end; first += 16) {
    const uint32_t* keys[2] = {row_at(first + group) + width, row_at(first + group + 8) + width};
    float scores[2][4] = {};
#pragma unroll
    for (int d = 0; d < Dim / 16; ++d) {
#pragma unroll
      for (int n = 0; n < 2; ++n) mma_16x8x16<T>(scores[n], queries[d], keys[n][8 * d], keys[n][8 * d + 4]);
    }

    uint32_t weights[4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float own[4];
      float top = best[half];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int key = first + i / 2 * 8 + 2 * pair + i % 2;
        const int distance = key - (tile.first_query + group + 8 * half);
        float score = scores[i / 2][2 * half + i % 2] * op.scale;
        if (op.distance_bias != nullptr) {
          score += op.distance_bias[head * (2 * op.bias_reach + 1) + op.bias_reach +
                                    min(max(distance, -op.bias_reach), op.bias_reach)];
        }
        own[i] = key < tile.length && abs(distance) <= reach ? score * kLog2E : kMaskedScore;
        top = fmaxf(top, own[i]);
      }
      top = warp_reduce<4>(top, MaxOrNan{});
      const float fade = fast_exp2(best[half] - top);
      best[half] = top;
      total[half] *= fade;
#pragma unroll
      for (float& value : own) total[half] += value = fast_exp2(value - top);
      weights[half] = pack2<T>(own[0], own[1]);
      weights[2 + half] = pack2<T>(own[2], own[3]);
#pragma unroll
      for (auto& sum : sums) {
        sum[2 * half] *= fade;
        sum[2 * half + 1] *= fade;
      }
    }

#pragma unroll
    for (int d = 0; d < Dim / 8; ++d)
      mma_16x8x16<T>(sums[d], weights, transposed_8x8(keys[0][width + 4 * d]), transposed_8x8(keys[1][width + 4 * d]));
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float factor = 1 / warp_reduce<4>(total[half], Sum{});
    const int place = tile.first_query + group + 8 * half;
    if (place >= tile.length) continue;
    uint32_t* out = static_cast<uint32_t*>(op.out.data) + static_cast<size_t>(tile.first_row + place) * width +
                    head * Dim / 2 + pair;
#pragma unroll
    for (int d = 0; d < Dim / 8; ++d) out[4 * d] = pack2<T>(sums[d][2 * half] * factor, sums[d][2 * half + 1] * factor);
  }
}

}  // namespace

void attend_both_ways(Device& device, const EncoderAttention& op, const EncoderTile* tiles, int tile_count) {
  MILLRACE_CHECK(op.head_dim == 32 || op.head_dim == 64);
  with_half_type(op.qkv.dtype, [&]<typename T>(T) {
    launch(device, op.head_dim == 32 ? encoder_attention_kernel<T, 32> : encoder_attention_kernel<T, 64>,
           {dim3(ceil_div(tile_count * op.heads, kEncoderWarps)), dim3(kEncoderWarps * 32)}, op, tiles, tile_count);
  });
}

}  // namespace millrace::cuda
