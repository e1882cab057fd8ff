// Number types, reductions and the warp-level multiply that kernels share.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>
#include <type_traits>

#include "backend/backend.h"

namespace millrace::cuda {

using Bf16 = __nv_bfloat16;
using F16 = __half;
using E4M3 = __nv_fp8_e4m3;

// What the tensor cores add up products of T in.
template <typename T>
using SumOf = std::conditional_t<std::is_same_v<T, int8_t>, int, float>;

inline constexpr unsigned kAllLanes = 0xFFFFFFFFU;
inline constexpr float kLog2E = 1.4426950408889634F;

// Calls `body` with a value of the 16-bit type that `dtype` names.
template <typename Body>
void with_half_type(DType dtype, Body&& body) {
  MILLRACE_CHECK(dtype == DType::bf16 || dtype == DType::f16);
  dtype == DType::bf16 ? body(Bf16{}) : body(F16{});
}

// Two 16-bit values in a word, `low` first.
template <typename T>
__device__ __forceinline__ uint32_t pack2(float low, float high) {
  uint32_t word;
  if constexpr (std::is_same_v<T, Bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

template <typename T>
__device__ __forceinline__ float2 unpack2(uint32_t word) {
  if constexpr (std::is_same_v<T, Bf16>) {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xFFFF0000U)};
  } else {
    return __half22float2(*reinterpret_cast<const __half2*>(&word));
  }
}

// Four E4M3 codes in a word, saturating.
__device__ __forceinline__ uint32_t pack4_fp8(float a, float b, float c, float d) {
  return __nv_cvt_float2_to_fp8x2({a, b}, __NV_SATFINITE, __NV_E4M3) |
         (uint32_t{__nv_cvt_float2_to_fp8x2({c, d}, __NV_SATFINITE, __NV_E4M3)} << 16);
}

// The two E4M3 codes in the low half of `codes`, as FP16. Ampere has no instruction for it, and there the NaN code
// comes out as 480: a NaN has to travel in the scale.
__device__ __forceinline__ uint32_t fp8x2_to_f16x2(uint32_t codes) {
  uint32_t word;
#if __CUDA_ARCH__ >= 890
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(word) : "h"(static_cast<uint16_t>(codes)));
#else
  const uint32_t spread = __byte_perm(codes, 0, 0x1404);
  const uint32_t shifted = (spread & 0x80008000U) | ((spread >> 1) & 0x3F803F80U);
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(word) : "r"(shifted), "r"(0x5C005C00U));  // Times 256.
#endif
  return word;
}

// threadIdx.x, read anew: what is worked out from it is then not kept in a register from one use to the next.
__device__ __forceinline__ unsigned thread_afresh() {
  unsigned thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

// Starts to bring 128 bytes into L2. They stay right whoever writes them, so this may precede wait_for_previous_kernel.
__device__ __forceinline__ void prefetch_line(const void* line) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

// Unlike fmaxf, keeps a NaN.
__device__ __forceinline__ float max_or_nan(float a, float b) {
  float larger;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
  return larger;
}

__device__ __forceinline__ float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// Within 2e-7 of tanh, absolutely. The hardware's own is a thousand times coarser, which a soft cap would magnify.
__device__ __forceinline__ float fast_tanh(float x) {
  return 1.0F - __fdividef(2.0F, fast_exp2(2 * kLog2E * x) + 1.0F);
}

__device__ __forceinline__ float fast_sigmoid(float x) { return __fdividef(1.0F, 1.0F + fast_exp2(-kLog2E * x)); }

// SiLU and GELU are both x * sigmoid(y): y = x for SiLU, and twice tanh's argument for GELU.
__device__ __forceinline__ float gated(Activation activation, float gate, float up) {
  const float slope = activation == Activation::silu ? 1.0F : fmaf(0.0713548163F * gate, gate, 1.5957691216F);
  return __fdividef(gate * up, 1.0F + fast_exp2(-kLog2E * slope * gate));
}

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct MaxOrNan {
  __device__ float operator()(float a, float b) const { return max_or_nan(a, b); }
};

// Every lane gets the result. `Lanes` neighbouring lanes take part in each.
template <int Lanes = 32, typename T, typename Op>
__device__ __forceinline__ T warp_reduce(T value, Op op) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value = op(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Every thread gets the result, in an order that depends on the block's size alone. `neutral` changes no result.
template <typename T, typename Op>
__device__ __forceinline__ T block_reduce(T value, T neutral, Op op) {
  __shared__ T partial[32];
  const unsigned lane = threadIdx.x % 32;
  value = warp_reduce(value, op);
  __syncthreads();
  if (lane == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  return warp_reduce(lane < blockDim.x / 32 ? partial[lane] : neutral, op);
}

// An 8 x 8 matrix of 16-bit values, of which lane (g, t) holds columns 2 t and 2 t + 1 of row g.
__device__ __forceinline__ uint32_t transposed(uint32_t pair) {
  uint32_t result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(pair));
  return result;
}

// c[16, 8] += a[16, 16] x b[16, 8], in the fragment layouts of mma.m16n8k16.
template <typename T>
__device__ __forceinline__ void mma_16x8x16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MILLRACE_MMA(type)                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "         \
      "{%0,%1,%2,%3};"                                       \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, Bf16>) {
    MILLRACE_MMA("bf16");
  } else {
    MILLRACE_MMA("f16");
  }
#undef MILLRACE_MMA
}

// The same over 32 bytes of E4M3, or of int8.
__device__ __forceinline__ void mma_16x8x32(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 890
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  __trap();
#endif
}

__device__ __forceinline__ void mma_16x8x32(int (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

}  // namespace millrace::cuda
