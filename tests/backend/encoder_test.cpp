// The ops that only encoders use, over packed sequences whose lengths fall on and around the kernels' tile sizes.
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <numeric>

#include "backend/encoder_batch.h"
#include "backend/suite.h"
#include "weights/random_weight.h"

namespace millrace::testing {
namespace {

const std::vector<BatchSequence> kPacked = {{.tokens = 1},   {.tokens = 17, .second_text = 5}, {.tokens = 16},
                                            {.tokens = 150}, {.tokens = 3, .second_text = 2},  {.tokens = 65}};

int rows_of(std::span<const BatchSequence> sequences) {
  return std::transform_reduce(sequences.begin(), sequences.end(), 0, std::plus(),
                               [](const BatchSequence& each) { return each.tokens; });
}

std::unique_ptr<EncoderBatch> loaded_batch(Device& device, std::span<const BatchSequence> sequences) {
  auto batch = device->make_encoder_batch({.tokens = 256, .sequences = 8, .context = 150});
  std::vector<Token> tokens(rows_of(sequences));
  for (size_t row = 0; row < tokens.size(); ++row) tokens[row] = static_cast<Token>(row * 7 % 203);
  batch->load({sequences, tokens});
  return batch;
}

// Runs `op` on the device under test and on the reference.
void check_encoder_op(Cases& cases, const std::string& name, float roundings,
                      const std::function<Matrix(Device&)>& op) {
  cases.run(name, [&] {
    Device device(cases.configuration);
    Device reference(reference_configuration());
    Expected expected(op(reference));
    expected.allow_of_row(roundings * roundoff(device.dtype()));
    expected.allow_rounding(device.dtype());
    cases.check("rows", compare(op(device), expected));
  });
}

CONFORMANCE_TEST(EncoderEmbed) {
  const Weight weight = random_weight(RandomFormat::bf16, 203, 384, 30);
  check_encoder_op(cases, "places and types", 2, [&](Device& device) {
    const auto table = device->pack({&weight, 1}, {.lookup = true});
    const auto batch = loaded_batch(device, kPacked);
    const Tensor out = device.poisoned(rows_of(kPacked), 384, device.dtype());
    batch->embed({table.get(), device.upload(random_matrix(150, 384, 1).values),
                  device.upload(random_matrix(2, 384, 2).values), out});
    return device.read(out);
  });
}

CONFORMANCE_TEST(EncoderNormAndCurve) {
  for (const int cols : {64, 384, 1000}) {
    const Matrix rows = cases.configuration.representable(random_matrix(37, cols, 3, 2, 1.5F));
    for (const bool has_bias : {false, true}) {
      check_encoder_op(cases, fmt::format("norm of {}, bias {}", cols, has_bias), 2, [&](Device& device) {
        const auto batch = loaded_batch(device, kPacked);
        const Tensor values = device.tensor(rows, device.dtype());
        batch->layer_norm({values, device.upload(random_matrix(1, cols, 4, 0.2F, 1).values),
                           has_bias ? device.upload(random_matrix(1, cols, 5).values) : nullptr, 1e-5F, values});
        return device.read(values);
      });
    }
    for (const auto& [curve, width] : {std::pair(Curve::gelu, cols), {Curve::relu, cols}, {Curve::gelu, cols / 2}}) {
      if (width % 8 != 0) continue;
      check_encoder_op(cases, fmt::format("curve {} from {} to {}", static_cast<int>(curve), cols, width), 1,
                       [&](Device& device) {
                         const auto batch = loaded_batch(device, kPacked);
                         const Tensor out = device.poisoned(rows.rows, width, device.dtype());
                         batch->activate(device.tensor(rows, device.dtype()), curve, out);
                         return device.read(out);
                       });
    }
  }
}

struct EncoderAttentionCase {
  Matrix run(Device& device, const Matrix& qkv, std::span<const BatchSequence> sequences) const {
    const auto batch = loaded_batch(device, sequences);
    std::vector<float> frequencies(head_dim / 2);
    for (size_t d = 0; d < frequencies.size(); ++d) frequencies[d] = std::pow(0.7F, static_cast<float>(d));
    const Tensor out = device.poisoned(qkv.rows, kHeads * head_dim, device.dtype());
    batch->attention({.qkv = device.tensor(qkv, device.dtype()),
                      .heads = kHeads,
                      .head_dim = head_dim,
                      .scale = 1 / std::sqrt(static_cast<float>(head_dim)),
                      .rope_frequencies = rotates ? device.upload(frequencies) : nullptr,
                      .reach = reach,
                      .distance_bias = has_bias ? device.upload(random_matrix(kHeads, 41, 7).values) : nullptr,
                      .bias_reach = 20,
                      .out = out});
    return device.read(out);
  }

  static constexpr int kHeads = 3;
  int head_dim = 0;
  int reach = 0;
  bool rotates = false;
  bool has_bias = false;
};

CONFORMANCE_TEST(EncoderAttends) {
  for (const EncoderAttentionCase& test :
       std::array<EncoderAttentionCase, 5>{{{32}, {64}, {64, 0, false, true}, {64, 0, true}, {32, 9, true}}}) {
    const std::string name =
        fmt::format("heads of {}, reach {}, rope {}, bias {}", test.head_dim, test.reach, test.rotates, test.has_bias);
    const Matrix qkv = cases.configuration.representable(
        random_matrix(rows_of(kPacked), 3 * EncoderAttentionCase::kHeads * test.head_dim, 6));
    check_encoder_op(cases, name, 4, [&](Device& device) { return test.run(device, qkv, kPacked); });
    cases.run(name + ", without the other sequences", [&] {
      Device device(cases.configuration);
      std::vector<int> rows(kPacked[1].tokens);
      std::iota(rows.begin(), rows.end(), kPacked[0].tokens);
      Matrix own(kPacked[1].tokens, qkv.cols);
      for (int row = 0; row < own.rows; ++row) std::ranges::copy(qkv[rows[row]], own[row].begin());
      cases.check("same bits",
                  compare_exactly(test.run(device, own, {&kPacked[1], 1}), test.run(device, qkv, kPacked), rows));
    });
  }
}

}  // namespace
}  // namespace millrace::testing
