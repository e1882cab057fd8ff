// Reading a row of logits, and ranking its tokens.
#pragma once

#include <cmath>

#include "backend/cuda/device/numbers.cuh"

namespace millrace::cuda {

// Unsigned order equals the floats' order.
__device__ __forceinline__ uint32_t ordered_bits(float value) {
  const uint32_t bits = __float_as_uint(__fadd_rn(value, 0.0F));  // -0 ties with 0.
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
}

__device__ __forceinline__ float from_ordered_bits(uint32_t bits) {
  return __uint_as_float((bits >> 31) != 0 ? bits & 0x7FFFFFFFU : ~bits);
}

// Larger for a larger score, then for a lower id. 0 ranks below every token.
using Rank = unsigned long long;

__device__ __forceinline__ Rank make_rank(float score, Token token) {
  return (Rank{ordered_bits(score)} << 32) | ~static_cast<uint32_t>(token);
}
__device__ __forceinline__ Token rank_token(Rank rank) { return static_cast<Token>(~static_cast<uint32_t>(rank)); }
__device__ __forceinline__ float rank_score(Rank rank) { return from_ordered_bits(static_cast<uint32_t>(rank >> 32)); }

struct Larger {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

// The best token that a thread has seen. A score of minus infinity never wins.
struct Leader {
  float score = -INFINITY;
  Token token = kNoToken;

  __device__ bool offer(Token other, float other_score) {
    const bool wins = other_score > score || (other_score == score && other < token);
    score = wins ? other_score : score;
    token = wins ? other : token;
    return wins;
  }
  __device__ Rank rank() const { return token == kNoToken ? 0 : make_rank(score, token); }
};

struct LogitRow {
  const float* values;
  float soft_cap;

  __device__ float capped(float logit) const { return soft_cap > 0 ? soft_cap * tanhf(logit * (1 / soft_cap)) : logit; }
  __device__ float at(Token token) const { return capped(values[token]); }

  // The block calls visit(token, capped logit) for tokens [begin, end), `begin` a multiple of 32, and whole warps call
  // `after_step` now and then. Thread t takes the tokens with (token - begin) / 4 % blockDim.x == t. Tokens past the
  // end, and those that are clear in `allowed` (optional; bit 0 is `begin`), come as minus infinity.
  // Returns whether all of this thread's logits are finite.
  template <typename Visit, typename AfterStep>
  __device__ __forceinline__ bool scan(int begin, int end, const uint32_t* allowed, Visit visit,
                                       AfterStep after_step) const {
    constexpr int kLoads = 4;
    const int stride = static_cast<int>(blockDim.x) * 4;
    float poison = 0;
    for (int step = begin; step < end; step += kLoads * stride) {
      const int first = step + static_cast<int>(threadIdx.x) * 4;
      float4 loaded[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) loaded[i] = load4(first + i * stride, end);
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int token = first + i * stride;
        if (token >= end) break;
        uint32_t live = end - token >= 4 ? 15U : (1U << (end - token)) - 1;
        if (allowed != nullptr) live &= allowed[(token - begin) >> 5] >> (token & 31);
        float four[4] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
#pragma unroll
        for (float logit : four) poison = fmaf(logit, 0.0F, poison);
        if (soft_cap > 0) {
#pragma unroll
          for (float& logit : four) logit = capped(logit);
        }
#pragma unroll
        for (int j = 0; j < 4; ++j) visit(token + j, ((live >> j) & 1) != 0 ? four[j] : -INFINITY);
      }
      after_step();
    }
    return poison == 0;
  }

 private:
  __device__ __forceinline__ float4 load4(int token, int end) const {
    const float* from = values + token;
    if (token + 4 <= end && reinterpret_cast<uintptr_t>(values) % 16 == 0) {
      return __ldcg(reinterpret_cast<const float4*>(from));
    }
    return {token < end ? from[0] : 0, token + 1 < end ? from[1] : 0, token + 2 < end ? from[2] : 0,
            token + 3 < end ? from[3] : 0};
  }
};

}  // namespace millrace::cuda
