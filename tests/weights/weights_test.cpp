#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <vector>

#include "base/arithmetic.h"
#include "support/support.h"
#include "weights/codes.h"
#include "weights/quantize.h"
#include "weights/random_weight.h"
#include "weights/weight.h"

namespace millrace {
namespace {

std::vector<float> decoded(const Weight& weight, int first, int count) {
  std::vector<float> values(static_cast<size_t>(count) * weight.cols);
  for (int row = 0; row < count; ++row) {
    decode_row(weight, first + row, std::span(values).subspan(static_cast<size_t>(row) * weight.cols, weight.cols));
  }
  return values;
}

void expect_realistic(const std::vector<float>& values) {
  double sum = 0;
  double squares = 0;
  for (const double value : values) {
    sum += value;
    squares += value * value;
  }
  const auto count = static_cast<double>(values.size());
  EXPECT_NEAR(sum / count, 0, 0.001);
  EXPECT_NEAR(std::sqrt(squares / count), 0.02, 0.005);
}

TEST(Codes, MatchTheStreamBitForBit) {
  for (int bits = 1; bits <= 8; ++bits) {
    for (const size_t count : {3, 8, 61}) {
      std::vector<uint8_t> codes(count);
      std::vector<uint8_t> expected(ceil_div<size_t>(count * bits, 8));
      for (size_t i = 0; i < count; ++i) codes[i] = random_bits(bits, i) % (1U << bits);
      for (size_t bit = 0; bit < count * bits; ++bit) {
        expected[bit / 8] |= (codes[bit / bits] >> (bit % bits) & 1) << (bit % 8);
      }
      std::vector<uint8_t> stream(expected.size());
      std::vector<uint8_t> unpacked(count);
      pack_codes(codes, bits, stream.data());
      unpack_codes(expected.data(), bits, unpacked);
      EXPECT_EQ(stream, expected) << bits;
      EXPECT_EQ(unpacked, codes) << bits;
    }
  }
}

TEST(Weight, StoredColumnMultipliesTheInputThatTheOrderNames) {
  Weight weight = dense_weight(1, 3, DType::f32, Bytes(std::vector<float>{10, 20, 30}));
  weight.input_order = {2, 0, 1};
  EXPECT_EQ(decoded(weight, 0, 1), (std::vector<float>{20, 30, 10}));
}

TEST(RandomWeight, IsRealisticSeededAndSlicesInEveryFormat) {
  for (const RandomFormat format : all_random_formats()) {
    SCOPED_TRACE(random_format_name(format));
    const Weight weight = random_weight(format, 140, 512, 1);
    expect_realistic(decoded(weight, 0, 140));
    EXPECT_EQ(decoded(slice_rows(weight, 125, 6), 0, 6), decoded(weight, 125, 6));
    EXPECT_EQ(decoded(slice_rows(weight, 128, 4), 0, 4), decoded(weight, 128, 4));
    const auto sample = [&](uint64_t seed) { return decoded(random_weight(format, 2, 256, seed), 0, 2); };
    EXPECT_EQ(sample(1), sample(1));
    EXPECT_NE(sample(1), sample(2));
  }
}

TEST(RandomWeight, LargeOnesAreRealisticToTheirLastRow) {
  for (const RandomFormat format : {RandomFormat::bf16, RandomFormat::q5_k}) {
    const Weight weight = random_weight(format, 128256, 4096, 1);
    expect_realistic(decoded(weight, weight.rows - 16, 16));
    EXPECT_NE(decoded(weight, 0, 1), decoded(random_weight(format, 1024, 4096, 2), 0, 1));
  }
}

TEST(RandomWeight, DummyRecipesFollowPublishedCheckpoints) {
  const auto format = [](const char* recipe, const char* name, int cols, bool tied = false) {
    return random_format_name(dummy_format(recipe, DType::bf16, {name, cols, 32, tied}));
  };
  EXPECT_EQ(format("q4_k_m", "model.layers.6.mlp.down_proj.weight", 4096), "q6_k");
  EXPECT_EQ(format("q4_k_m", "model.layers.7.mlp.down_proj.weight", 4096), "q4_k");
  EXPECT_EQ(format("q4_k_m", "model.layers.0.mlp.up_proj.weight", 576), "q5_0");
  EXPECT_EQ(format("q4_0", "model.embed_tokens.weight", 4096, true), "q6_k");
  EXPECT_EQ(format("int8", "model.layers.0.mlp.up_proj.weight", 4096), "gptq8");
  EXPECT_EQ(format("awq", "lm_head.weight", 4096), "bf16");
  EXPECT_TRUE(testing::fails_with([&] { format("q3", "lm_head.weight", 32); }, "q3"));
}

TEST(Quantize, ErrorIsThatOfRoundingToTheFormatsStep) {
  struct Case {
    Quantization format;
    double relative_error;
    double bits;
  };
  ThreadPool pool(2);
  const Weight dense = random_weight(RandomFormat::bf16, 40, 384, 3);
  const std::vector<float> exact = decoded(dense, 0, 40);
  for (const Case& test : {Case{Quantization::fp8, 0.03, 8 + 32.0 / 384}, Case{Quantization::int4, 0.105, 4.1875},
                           Case{Quantization::q8_0, 0.006, 8.5}, Case{Quantization::q4_0, 0.09, 4.5}}) {
    const Weight rounded = quantize(dense, test.format, pool);
    const std::vector<float> values = decoded(rounded, 0, 40);
    double squares = 0;
    for (size_t i = 0; i < exact.size(); ++i) squares += std::pow(values[i] - exact[i], 2);
    EXPECT_LT(std::sqrt(squares / exact.size()) / 0.02, test.relative_error);
    EXPECT_DOUBLE_EQ(8.0 * stored_bytes(rounded) / exact.size(), test.bits);
  }
}

TEST(Quantize, KeepsZerosAndRefusesWhatTheFormatCannotHold) {
  ThreadPool pool(1);
  const auto filled = [](int cols, float value) {
    return dense_weight(1, cols, DType::f32, Bytes(std::vector<float>(cols, value)));
  };
  for (const Quantization format : {Quantization::fp8, Quantization::int4, Quantization::q8_0, Quantization::q4_0}) {
    EXPECT_EQ(decoded(quantize(filled(32, 0), format, pool), 0, 1), std::vector<float>(32));
    const Weight broken = filled(32, std::numeric_limits<float>::quiet_NaN());
    EXPECT_TRUE(testing::fails_with([&] { quantize(broken, format, pool, "up_proj"); }, "up_proj: row 0"));
  }
  EXPECT_TRUE(testing::fails_with([&] { quantize(filled(48, 1), Quantization::int4, pool); }, "multiple of 32"));
}

}  // namespace
}  // namespace millrace
