// One row times tiles of integer codes, in integers: a code only has to become a byte, which takes a quarter of the
// instructions that a scaled 16-bit number does.
//
// Inputs are 16-bit integers with a scale for each 32, held as a high and a low byte. Of mma's eight columns, 2 t and
// 2 t + 1 take those two bytes for the 32 inputs that lanes (g, t) own, and zeros for the rest. So each lane gets the
// sums over its own columns, which are the ones that it has the weights' scales for.
#pragma once

#include "backend/cuda/quantized/quantized_decode.cuh"

namespace millrace::cuda {

// The largest input, so that the high byte still fits when the low one is negative.
inline constexpr float kLargestSplitInput = 127 * 256 + 127;

// Eight inputs as their high bytes and then their low ones, each in the order 0 4 1 5 2 6 3 7.
__device__ __forceinline__ uint4 split_inputs(const float (&values)[8], float factor) {
  const auto code = [&](int i) { return __float_as_uint(fmaf(values[i], factor, 0x1.8p23F + 128)); };
  const auto pair = [&](int i) { return __byte_perm(code(i), code(i + 4), 0x5140); };
  return {__byte_perm(pair(0), pair(1), 0x7632), __byte_perm(pair(2), pair(3), 0x7632),
          __byte_perm(pair(0), pair(1), 0x5410) ^ 0x80808080U, __byte_perm(pair(2), pair(3), 0x5410) ^ 0x80808080U};
}

// In shared memory.
struct SplitRow {
  const uint2* octets;
  const float* scales;
};

class TileProduct {
 public:
  __device__ TileProduct(const TileFormat& format, const SplitRow& in) : format_(format), in_(in) {}

  // Calls `loop(add_tile)`, where add_tile(codes, block, tile) adds one. `block` is as for read_scales. Each width has
  // a loop of its own, since there are too few warps to hide a branch.
  template <typename Loop>
  __device__ __forceinline__ void add_tiles(Loop loop) {
    const auto add = [&]<int Bits, int Halves, bool Levels = false>(const TileFormat& format) {
      loop([&](const uint32_t* codes, const uint32_t* block, int tile) {
        add_tile<Bits, Halves, Levels>(format, codes, block, tile);
      });
    };
    const auto known = [&](ScaleKind kind) {
      return TileFormat{kind, 4, format_.entry_shift, format_.zero, format_.has_zeros};
    };
    if (format_.has_levels) return add.template operator()<4, 2, true>(format_);
    if (format_.bits == 4 && format_.kind == ScaleKind::group)
      return add.template operator()<4, 1>(known(ScaleKind::group));
    if (format_.bits == 4 && format_.kind == ScaleKind::super32)
      return add.template operator()<4, 1>(known(ScaleKind::super32));
    if (format_.bits == 4) return add.template operator()<4, 2>(format_);
    if (format_.bits == 6) return add.template operator()<6, 2>(format_);
    if (format_.bits == 5) return add.template operator()<5, 2>(format_);
    if (format_.bits == 3) return add.template operator()<3, 2>(format_);
    if (format_.bits == 2) return add.template operator()<2, 2>(format_);
    add.template operator()<8, 2>(format_);
  }

  // In lane (g, t), the sum for the strip's row g + 8 t.
  __device__ __forceinline__ float total() const {
    float own = 0;
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const float sum = warp_reduce<4>(sums_[i], Sum{});
      if (threadIdx.x % 4 == i) own = sum;
    }
    return own;
  }

 private:
  // A lane's columns 0 4 1 5 (for `quad` 0) or 2 6 3 7 of one of its four octets.
  template <int Bits, bool Levels, typename WordAt>
  __device__ __forceinline__ static uint32_t code_bytes(const TileFormat& format, int octet, int quad, WordAt word_at) {
    constexpr uint32_t kMask = ((1U << Bits) - 1) * 0x01010101U;
    const uint32_t first = code_pair<Bits>(4 * octet + quad, word_at);
    const uint32_t second = code_pair<Bits>(4 * octet + quad + 2, word_at);
    if constexpr (Levels) return __byte_perm(look_up_levels(format, first), look_up_levels(format, second), 0x6240);
    return (Bits == 4 ? first : __byte_perm(first, second, 0x6240)) & kMask;
  }

  // With two `Halves`, each 16 of a lane's columns have a scale of their own.
  template <int Bits, int Halves, bool Levels>
  __device__ __forceinline__ void add_tile(const TileFormat& format, const uint32_t* codes, const uint32_t* block,
                                           int tile) {
    const unsigned lane = threadIdx.x % 32;
    Words<kLaneRows> words[Bits];
#pragma unroll
    for (int i = 0; i < Bits; ++i) words[i] = load_words<kLaneRows>(codes, i * 32 + lane);
    const int run = tile * 4 + static_cast<int>(lane % 4);
    const uint2* octets = in_.octets + run * 8 + lane / 4 % 2;

    int products[Halves][2][4] = {}, input_sums[Halves][4] = {};
#pragma unroll
    for (int octet = 0; octet < 4; ++octet) {
      const uint2 in = lane / 8 == lane % 4 ? octets[2 * octet] : uint2{};
      multiply(input_sums[octet * Halves / 4], {kOnes, kOnes, kOnes, kOnes}, in);
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        const auto bytes = [&](int i) {
          return code_bytes<Bits, Levels>(format, octet, i / 2, [&](int at) { return words[at].at[2 * pair + i % 2]; });
        };
        multiply(products[octet * Halves / 4][pair], {bytes(0), bytes(1), bytes(2), bytes(3)}, in);
      }
    }

    LaneScale scales[kLaneRows];
    read_scales(format, codes + Bits * 32 * kLaneRows, block, lane, scales);
    const auto joined = [](const int* high_and_low) { return 256 * high_and_low[0] + high_and_low[1]; };
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      float sum = 0;
#pragma unroll
      for (int half = 0; half < Halves; ++half) {
        const int input_sum = joined(input_sums[half]);
        const int centred = joined(products[half][i / 2] + i % 2 * 2) - (Levels ? 128 : scales[i].zero) * input_sum;
        sum = fmaf(scales[i].scale[half], static_cast<float>(centred), sum);
        if (format.kind != ScaleKind::group) sum = fmaf(scales[i].offset[half], static_cast<float>(input_sum), sum);
      }
      sums_[i] = fmaf(sum, in_.scales[run], sums_[i]);
    }
  }

  // Unsigned codes by signed inputs.
  __device__ __forceinline__ static void multiply(int (&c)[4], const uint32_t (&a)[4], uint2 b) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b.x), "r"(b.y));
  }

  static constexpr uint32_t kOnes = 0x01010101U;

  const TileFormat& format_;
  SplitRow in_;
  float sums_[kLaneRows] = {};
};

}  // namespace millrace::cuda
