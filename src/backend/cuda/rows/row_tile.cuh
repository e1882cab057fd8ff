// One row of a tensor, held in a block's registers as FP32, so that a kernel reads it once whatever it does to it.
#pragma once

#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/rows/rotation.cuh"

namespace millrace::cuda {

// The eight values that a thread moves at a time: 16 bytes of a 16-bit type.
struct Octet {
  float at[8];

  template <typename T>
  __device__ static Octet unpack(uint4 words) {
    const float2 a = unpack2<T>(words.x), b = unpack2<T>(words.y), c = unpack2<T>(words.z), d = unpack2<T>(words.w);
    return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
  }

  __device__ static Octet unpack(DType dtype, uint4 words) {
    return dtype == DType::bf16 ? unpack<Bf16>(words) : unpack<F16>(words);
  }

  __device__ static Octet load(const float* values) {
    const float4 a = reinterpret_cast<const float4*>(values)[0], b = reinterpret_cast<const float4*>(values)[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
  }

  __device__ static Octet dequantize(uint2 codes, float scale) {
    return unpack<F16>({fp8x2_to_f16x2(codes.x), fp8x2_to_f16x2(codes.x >> 16), fp8x2_to_f16x2(codes.y),
                        fp8x2_to_f16x2(codes.y >> 16)}) *
           scale;
  }

  template <typename T>
  __device__ uint4 pack() const {
    return {pack2<T>(at[0], at[1]), pack2<T>(at[2], at[3]), pack2<T>(at[4], at[5]), pack2<T>(at[6], at[7])};
  }

  __device__ uint4 pack(DType dtype) const { return dtype == DType::bf16 ? pack<Bf16>() : pack<F16>(); }

  // The codes of value / scale. One Newton step makes the product by `inverse` round as the quotient does.
  __device__ uint2 quantize(float scale, float inverse) const {
    float q[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) q[i] = fmaf(fmaf(-(at[i] * inverse), scale, at[i]), inverse, at[i] * inverse);
    return {pack4_fp8(q[0], q[1], q[2], q[3]), pack4_fp8(q[4], q[5], q[6], q[7])};
  }

  __device__ Octet operator*(float factor) const {
    Octet product;
#pragma unroll
    for (int i = 0; i < 8; ++i) product.at[i] = at[i] * factor;
    return product;
  }

  __device__ Octet operator*(const Octet& other) const {
    Octet product;
#pragma unroll
    for (int i = 0; i < 8; ++i) product.at[i] = at[i] * other.at[i];
    return product;
  }

  __device__ void add(const Octet& other, float factor = 1.0F) {
#pragma unroll
    for (int i = 0; i < 8; ++i) at[i] = fmaf(other.at[i], factor, at[i]);
  }

  __device__ float sum_of_squares(float sum = 0) const {
#pragma unroll
    for (float value : at) sum = fmaf(value, value, sum);
    return sum;
  }

  __device__ float largest_magnitude(float largest = 0) const {
#pragma unroll
    for (float value : at) largest = max_or_nan(largest, fabsf(value));
    return largest;
  }
};

// 0 for a scale too small to invert, whose values then become zeros.
__device__ __forceinline__ float inverse_scale(float scale) { return scale < 0x1p-126F ? 0.0F : 1.0F / scale; }

// Multiplies go from the first row to the last. A kernel between two that goes the other way finds its first rows in
// L2, and leaves its last ones there.
__device__ __forceinline__ int row_from_last() { return static_cast<int>(gridDim.x - 1 - blockIdx.x); }

struct LargestInBlock {
  __device__ float operator()(float own) const { return block_reduce(own, 0.0F, MaxOrNan{}); }
};

// Thread t holds octets t, t + blockDim.x, ...; those past the row's end are zeros.
template <int Octets>
struct RowTile {
  Octet part[Octets];

  // It depends on the width alone, and so does the order of every sum.
  static unsigned threads(int cols) { return round_up(ceil_div(cols, 8 * Octets), 32); }

  __device__ static int column(int i) { return 8 * static_cast<int>(i * blockDim.x + threadIdx.x); }

  template <typename Word>
  __device__ static Word* address(const Tensor& tensor, int row, int i) {
    return static_cast<Word*>(tensor.data) + (static_cast<size_t>(row) * tensor.cols + column(i)) / 8;
  }

  __device__ void load_floats(const float* values, int cols) {
#pragma unroll
    for (int i = 0; i < Octets; ++i) part[i] = column(i) < cols ? Octet::load(values + column(i)) : Octet{};
  }

  __device__ void load_halves(const Tensor& tensor, int row) {
    uint4 words[Octets];
#pragma unroll
    for (int i = 0; i < Octets; ++i) words[i] = column(i) < tensor.cols ? *address<uint4>(tensor, row, i) : uint4{};
#pragma unroll
    for (int i = 0; i < Octets; ++i) part[i] = Octet::unpack(tensor.dtype, words[i]);
  }

  __device__ void load(const Tensor& tensor, int row) {
    if (tensor.dtype == DType::f32) {
      load_floats(static_cast<const float*>(tensor.data) + static_cast<size_t>(row) * tensor.cols, tensor.cols);
    } else if (tensor.dtype == DType::fp8) {
#pragma unroll
      for (int i = 0; i < Octets; ++i) {
        const uint2 codes = column(i) < tensor.cols ? *address<uint2>(tensor, row, i) : uint2{};
        part[i] = Octet::dequantize(codes, tensor.scales[row]);
      }
    } else {
      load_halves(tensor, row);
    }
  }

  // Into a 16-bit or an 8-bit tensor. The whole block calls it. Storing in int8 uses the values up.
  __device__ void store(const Tensor& tensor, int row) { store_copies(tensor, &row, 1); }

  // `largest_of_row` turns each thread's largest magnitude into the row's.
  template <typename Largest = LargestInBlock>
  __device__ __forceinline__ void store_copies(const Tensor& tensor, const int* rows, int count,
                                               Largest largest_of_row = {}) {
    if (!is_8_bit(tensor.dtype)) {
#pragma unroll
      for (int i = 0; i < Octets; ++i) {
        if (column(i) >= tensor.cols) continue;
        const uint4 words = part[i].pack(tensor.dtype);
        for (int copy = 0; copy < count; ++copy) *address<uint4>(tensor, rows[copy], i) = words;
      }
      return;
    }
    if (tensor.dtype == DType::fp8) return store_codes<DType::fp8>(tensor, rows, count, largest_of_row);
    rotate(tensor.cols);
    store_codes<DType::int8>(tensor, rows, count, largest_of_row);
  }

  template <DType Type, typename Largest>
  __device__ __forceinline__ void store_codes(const Tensor& tensor, const int* rows, int count,
                                              Largest largest_of_row) const {
    float largest = 0;
#pragma unroll
    for (const Octet& octet : part) largest = octet.largest_magnitude(largest);
    const float scale = largest_of_row(largest) / (Type == DType::fp8 ? kFp8Max : kInt8Max);
    const float inverse = inverse_scale(scale);
    for (int copy = 0; copy < count && threadIdx.x == 0; ++copy) tensor.scales[rows[copy]] = scale;
#pragma unroll
    for (int i = 0; i < Octets; ++i) {
      if (column(i) >= tensor.cols) continue;
      const uint2 codes = Type == DType::fp8 ? part[i].quantize(scale, inverse) : pack8_int8(part[i].at, inverse);
      for (int copy = 0; copy < count; ++copy) *address<uint2>(tensor, rows[copy], i) = codes;
    }
  }

  __device__ __forceinline__ void rotate(int cols) {
    uint4 words[Octets];
#pragma unroll
    for (int i = 0; i < Octets; ++i) words[i] = part[i].template pack<Bf16>();
    Rotation rotation(Rotation::kCols);
#pragma unroll
    for (int i = 0; i < Octets; ++i) {
      const int left = cols - column(i) / Rotation::kCols * Rotation::kCols;
      if (left > 0 && left < Rotation::kCols) rotation = Rotation(left);
      rotation.apply(words[i], part[i].at);
      part[i] = part[i] * rotation.factor();
    }
  }

  __device__ void rms_norm(const RowTile& weights, int cols, float epsilon) {
    float squares = 0;
#pragma unroll
    for (const Octet& octet : part) squares = octet.sum_of_squares(squares);
    const float factor = rsqrtf(block_reduce(squares, 0.0F, Sum{}) / static_cast<float>(cols) + epsilon);
#pragma unroll
    for (int i = 0; i < Octets; ++i) part[i] = part[i] * factor * weights.part[i];
  }
};

}  // namespace millrace::cuda
