// Multiplies with FP32 activations. A few tokens read dense weights as they lie; otherwise a chunk is decoded once
// into the first-level cache and used by every token.
#include "backend/cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace millrace::cpu::MILLRACE_KERNEL_SET {
namespace {

// Gives a panel's chunks in order, as floats [cols, kPanelRows].
class ChunkDecoder {
 public:
  ChunkDecoder(const PanelFormat& format, const std::byte* panel) : format_(format), panel_(panel), next_(panel) {}

  const float* decode(int first, int cols) {
    switch (format_.encoding) {
      case Encoding::f32:
        return reinterpret_cast<const float*>(panel_) + first * kPanelRows;
      case Encoding::f16:
        widen_chunk<hwy::float16_t>(first, cols);
        break;
      case Encoding::bf16:
        widen_chunk<hwy::bfloat16_t>(first, cols);
        break;
      case Encoding::fp8:
        decode_fp8(first, cols);
        break;
      case Encoding::integer:
        next_ = decode_integer_chunk(format_, next_, cols, values_);
    }
    return values_;
  }

 private:
  template <typename T>
  void widen_chunk(int first, int cols) {
    const T* in = reinterpret_cast<const T*>(panel_) + first * kPanelRows;
    for (int i = 0; i < cols * kPanelRows; i += kPanelRows) {
      hn::Store(widen(in + i), kF32, values_ + i);
      hn::Store(widen(in + i + kLanes), kF32, values_ + i + kLanes);
    }
  }

  void decode_fp8(int first, int cols) {
    const auto* scales = reinterpret_cast<const float*>(panel_);
    const auto* codes = reinterpret_cast<const Fp8Code*>(scales + ceil_div(format_.cols, format_.block) * kPanelRows);
    const Floats factor = hn::Set(kF32, kFp8Factor);
    float* out = values_;
    for (int col = first; col < first + cols;) {
      const int block = col / format_.block;
      const Floats left = hn::Mul(widen(scales + block * kPanelRows), factor);
      const Floats right = hn::Mul(widen(scales + block * kPanelRows + kLanes), factor);
      for (const int end = HWY_MIN(first + cols, (block + 1) * format_.block); col < end; ++col, out += kPanelRows) {
        const Fp8Code* in = codes + col * kPanelRows;

        hn::Store(hn::Mul(widen(in), left), kF32, out);
        hn::Store(hn::Mul(widen(in + kLanes), right), kF32, out + kLanes);
      }
    }
  }

  const PanelFormat& format_;
  const std::byte* panel_;
  const std::byte* next_;
  HWY_ALIGN float values_[kChunkCols * kPanelRows];
};

constexpr int kDirectTokens = 4;

template <typename T>
void multiply_directly(const PanelFormat& format, const std::byte* panel, const float* in, int tokens, float* sums) {
  constexpr size_t kDistance = 3072;
  Lookahead ahead(panel + kDistance, sizeof(T) * kPanelRows, 1);
  for (int first = 0; first < format.cols; first += kChunkCols, in += tokens * kChunkCols) {
    const T* weights = reinterpret_cast<const T*>(panel) + first * kPanelRows;
    const int cols = HWY_MIN(kChunkCols, format.cols - first);
    Product<T, kPanelVectors>{in, kChunkCols, weights, kPanelRows, cols, sums, kPanelRows}.template add<kDirectTokens>(
        tokens, ahead);
  }
}

}  // namespace

void multiply_floats(const PanelFormat& format, const std::byte* panel, const float* in, int tokens, float* sums) {
  if (tokens <= kDirectTokens && format.encoding == Encoding::bf16) {
    return multiply_directly<hwy::bfloat16_t>(format, panel, in, tokens, sums);
  }
  if (tokens <= kDirectTokens && format.encoding == Encoding::f16) {
    return multiply_directly<hwy::float16_t>(format, panel, in, tokens, sums);
  }
  using FloatProduct = Product<float, kPanelVectors>;
  const size_t col_bytes = format.bytes / format.cols;
  ChunkDecoder decoder(format, panel);
  for (int first = 0; first < format.cols; first += kChunkCols, in += tokens * kChunkCols) {
    const int cols = HWY_MIN(kChunkCols, format.cols - first);
    Lookahead ahead(panel + (first + kChunkCols) * col_bytes, col_bytes, FloatProduct::tiles(tokens));
    FloatProduct{in, kChunkCols, decoder.decode(first, cols), kPanelRows, cols, sums, kPanelRows}.add(tokens, ahead);
  }
}

void decode_panel_row(const PanelFormat& format, const std::byte* panel, int row, float* out) {
  ChunkDecoder decoder(format, panel);
  for (int first = 0; first < format.cols; first += kChunkCols) {
    const int cols = HWY_MIN(kChunkCols, format.cols - first);
    const float* values = decoder.decode(first, cols);
    for (int col = 0; col < cols; ++col) out[first + col] = values[col * kPanelRows + row];
  }
}

}  // namespace millrace::cpu::MILLRACE_KERNEL_SET
HWY_AFTER_NAMESPACE();
