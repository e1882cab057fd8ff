// How a block of a chain gets a link's input into shared memory: normed, and in the form that the weights take.
#pragma once

#include "backend/cuda/chain/chain_plan.h"
#include "backend/cuda/chain/tile_product.cuh"
#include "backend/cuda/device/staging.cuh"
#include "backend/cuda/rows/row_tile.cuh"

namespace millrace::cuda {

inline constexpr int kChainThreads = 32 * kChainWarps;

// Of the warps that multiply.
__device__ __forceinline__ void sync_chain_warps() { asm volatile("bar.sync 1, %0;" ::"n"(kChainThreads) : "memory"); }

// Each block of kChainBlockCols columns has room for 16 bits a value; its 8-bit codes replace the first half. A thread
// keeps to the same octets throughout, so only reductions need a barrier.
template <typename T, bool Tiled>
class ChainInput {
 public:
  // `dtype` is that of a row-major weight.
  __device__ ChainInput(const Link& link, DType dtype, std::byte* memory)
      : link_(link),
        in_(link.linear.in),
        dtype_(dtype),
        memory_(memory),
        padded_cols_(round_up(in_.cols, kChainBlockCols)) {}

  // This much does not depend on the link before.
  __device__ __forceinline__ void fetch_norm_weights() const {
    if (!link_.has_norm()) return;
    for_own_octets([&](int col) {
      for (int at = col; at < col + 8; at += 4)
        staging::copy16(staging::address(norm_weights() + at), link_.norm.weight + min(at, in_.cols - 4),
                        at < in_.cols);
    });
  }

  // Returns the row's scale. The last block also writes the norm's result.
  __device__ __forceinline__ float prepare() const {
    const Tensor& source = link_.has_norm() ? link_.norm.residual : in_;
    float scale = is_8_bit(source.dtype) ? __ldcg(source.scales) : 1.0F;
    fetch(source);
    if (link_.has_norm()) norm();
    if constexpr (Tiled) {
      split();
    } else if (source.dtype != dtype_) {
      scale = dtype_ == DType::fp8 ? quantize<DType::fp8>() : quantize<DType::int8>();
    }
    sync_chain_warps();
    return scale;
  }

  // Where byte `at` of the row's values lies.
  __device__ std::byte* place(int at, bool in_8_bits) const {
    return memory_ + (in_8_bits ? 2 * at - at % kChainBlockCols : at);
  }

  __device__ SplitRow split_row() const { return {reinterpret_cast<const uint2*>(memory_), split_scales()}; }

 private:
  template <typename Body>
  __device__ __forceinline__ void for_own_octets(Body body) const {
#pragma unroll 2
    for (int col = 8 * static_cast<int>(threadIdx.x); col < padded_cols_; col += 8 * kChainThreads) body(col);
  }

  __device__ uint4& words(int col) const { return *reinterpret_cast<uint4*>(memory_ + 2 * col); }
  __device__ float* split_scales() const { return reinterpret_cast<float*>(memory_ + 2 * padded_cols_); }
  __device__ float* norm_weights() const { return reinterpret_cast<float*>(memory_ + chain_row_bytes(in_.cols)); }

  __device__ bool writes_out(DType dtype, int col) const {
    return link_.has_norm() && in_.dtype == dtype && blockIdx.x == gridDim.x - 1 && col < in_.cols;
  }

  // Each `Op` has its own array, and other barriers lie between two uses of one.
  template <typename Op>
  __device__ __forceinline__ static float reduce(float value, Op op) {
    __shared__ float partial[kChainWarps];
    value = warp_reduce(value, op);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    sync_chain_warps();
    return warp_reduce<kChainWarps>(partial[threadIdx.x % kChainWarps], op);
  }

  __device__ __forceinline__ void fetch(const Tensor& source) const {
    const int size = is_8_bit(source.dtype) ? 1 : 2;
    for (int at = 16 * static_cast<int>(threadIdx.x); at < size * padded_cols_; at += 16 * kChainThreads) {
      const bool exists = at < size * source.cols;
      staging::copy16(staging::address(place(at, size == 1)),
                      static_cast<const std::byte*>(source.data) + (exists ? at : 0), exists);
    }
    staging::commit();
    staging::wait<0>();
  }

  __device__ __forceinline__ void norm() const {
    float squares = 0;
    for_own_octets([&](int col) { squares = Octet::unpack<T>(words(col)).sum_of_squares(squares); });
    const float factor = rsqrtf(reduce(squares, Sum{}) / static_cast<float>(in_.cols) + link_.norm.epsilon);
    for_own_octets([&](int col) {
      const Octet normed = Octet::unpack<T>(words(col)) * factor * Octet::load(norm_weights() + col);
      words(col) = normed.pack<T>();
      if (writes_out(link_.norm.residual.dtype, col)) static_cast<uint4*>(in_.data)[col / 8] = normed.pack<T>();
    });
  }

  __device__ __forceinline__ void split() const {
    for_own_octets([&](int col) {
      const Octet values = Octet::unpack<T>(words(col));
      const float scale = warp_reduce<4>(values.largest_magnitude(), MaxOrNan{}) * (1 / kLargestSplitInput);
      words(col) = split_inputs(values.at, scale < 0x1p-126F ? 0.0F : __fdividef(1.0F, scale));
      if (col % kLaneCols == 0) split_scales()[col / kLaneCols] = scale;
    });
  }

  template <DType Type>
  __device__ __forceinline__ float quantize() const {
    const Rotation whole(Rotation::kCols);
    const auto values_at = [&](int col) {
      Octet values = Octet::unpack<T>(words(col));
      if constexpr (Type == DType::int8) {
        const int left = in_.cols - col / Rotation::kCols * Rotation::kCols;
        const Rotation rotation = left < Rotation::kCols ? Rotation(left) : whole;
        rotation.apply(values.pack<Bf16>(), values.at);
        values = values * rotation.factor();
      }
      return values;
    };
    float largest = 0;
    for_own_octets([&](int col) { largest = values_at(col).largest_magnitude(largest); });
    const float scale = reduce(largest, MaxOrNan{}) / (Type == DType::fp8 ? kFp8Max : kInt8Max);
    const float inverse = inverse_scale(scale);
    for_own_octets([&](int col) {
      const Octet values = values_at(col);
      const uint2 codes = Type == DType::fp8 ? values.quantize(scale, inverse) : pack8_int8(values.at, inverse);
      __syncwarp();
      *reinterpret_cast<uint2*>(place(col, true)) = codes;
      if (writes_out(Type, col)) static_cast<uint2*>(in_.data)[col / 8] = codes;
    });
    if (threadIdx.x == 0 && writes_out(Type, 0)) *in_.scales = scale;
    return scale;
  }

  const Link& link_;
  const Tensor& in_;
  DType dtype_;
  std::byte* memory_;
  int padded_cols_;
};

}  // namespace millrace::cuda
