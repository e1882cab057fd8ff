// Every input row is a copy of one of a few distinct rows. The reference multiplies only those, and yet every
// element of a large result is checked.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "backend/rotation.h"
#include "backend/suite.h"
#include "weights/random_weight.h"

namespace millrace::testing {
namespace {

constexpr int kDistinctRows = 11;
constexpr float kFastFp8Error = 0.004F;  // Tensor cores keep fewer bits when they add fp8 products.
constexpr float kInt8Error = 0.008F;     // Of activations rounded to 255 levels, in blocks of 32.

struct WeightPart {
  RandomFormat format;
  int rows;
  uint64_t order_seed = 0;
};

struct LinearCase {
  int inputs;
  std::vector<WeightPart> parts;
  Activation gate = Activation::none;
  bool bias = false;
  bool accumulate = false;
  bool logits = false;
  bool quantize_fp8 = false;
  bool in_int8 = false;
  bool outliers = false;  // One input of each row is 100 times the rest.

  std::string name() const {
    std::string text;
    for (const WeightPart& part : parts) text += fmt::format("{}:{}+", random_format_name(part.format), part.rows);
    text.pop_back();
    const char* activation = gate == Activation::none ? "" : gate == Activation::silu ? " silu" : " gelu";
    return fmt::format("{} K={}{}{}{}{}{}{}{}", text, inputs, activation, bias ? " bias" : "", accumulate ? " add" : "",
                       logits ? " logits" : "", quantize_fp8 ? " to_fp8" : "", in_int8 ? " in_int8" : "",
                       outliers ? " outliers" : "");
  }
};

Weight make_part(const LinearCase& test, const WeightPart& part, uint64_t seed) {
  if (!test.quantize_fp8) return random_weight(part.format, part.rows, test.inputs, seed, part.order_seed);
  Matrix values = random_matrix(part.rows, test.inputs, seed, 0.02F);
  avoid_fp8_ties(values);
  const DType dtype = part.format == RandomFormat::f16 ? DType::f16 : DType::bf16;
  std::vector<uint16_t> bits(values.values.size());
  from_floats(values.values, dtype, bits.data());
  return dense_weight(part.rows, test.inputs, dtype, Bytes(std::move(bits)));
}

// A case's data and the reference's results, which configurations share.
struct LinearProblem {
  LinearProblem(const LinearCase& test, const Configuration& configuration, bool fp8_input) : test(test) {
    parts.reserve(test.parts.size());
    for (const WeightPart& part : test.parts) parts.push_back(make_part(test, part, parts.size() + 1));
    in = random_matrix(kDistinctRows, test.inputs, 10);
    for (int row = 0; row < in.rows; ++row) {
      for (float& value : in[row]) value *= row == 1 ? 0 : std::pow(1.4F, static_cast<float>(row - 6));
    }
    for (int row = 0; row < in.rows && test.outliers; ++row)
      in[row][random_bits(13, row) % test.inputs] = 100 * root_mean_square(in[row]);
    if (fp8_input) avoid_fp8_ties(in);
    in = configuration.representable(std::move(in));

    Device reference(reference_configuration());
    const Tensor rounded = reference.tensor(in, fp8_input ? DType::fp8 : DType::f32);
    const auto stacked = reference->pack(parts, {.quantize_fp8 = test.quantize_fp8});
    const Tensor sums = reference.poisoned(in.rows, stacked->outputs, DType::f32);
    reference->linear({.in = rounded, .weight = stacked.get(), .out = sums});
    products = exact = reference.read(sums);
    bias = configuration.representable(random_matrix(1, products.cols, 11)).values;
    addend = configuration.representable(random_matrix(in.rows, products.cols, 12));
    if (test.gate == Activation::none && !test.bias && !test.accumulate) return;

    const auto weight = reference->pack(parts, options());
    const Tensor out = reference.poisoned(in.rows, weight->outputs, DType::f32);
    if (test.accumulate) reference.write(out, addend);
    reference->linear({rounded, weight.get(), test.bias ? reference.upload(bias) : nullptr, test.accumulate, out});
    exact = reference.read(out);
  }

  PackOptions options() const {
    return {.gate = test.gate, .quantize_fp8 = test.quantize_fp8, .in_int8 = test.in_int8};
  }

  // A row of products has the root mean square |x| |w| / sqrt(K). Rounding the operands adds `relative` of that.
  Expected expect(float relative, DType out_dtype) const {
    Expected expected(exact);
    relative += 0x1p-22F * std::sqrt(static_cast<float>(test.inputs));
    for (int row = 0; row < exact.rows; ++row) {
      const float typical = root_mean_square(products[row]);
      const auto error = [&](float sum) {
        return relative * (typical + std::fabs(sum) / 2) + roundoff(out_dtype) * std::fabs(sum);
      };
      for (int col = 0; col < exact.cols; ++col) {
        const float sum = products[row][col];
        float& allowed = expected.errors[row][col] = error(sum);
        if (test.bias && test.accumulate) allowed += roundoff(out_dtype) * std::fabs(bias[col]);
        if (test.gate == Activation::none) continue;
        const float up = products[row][exact.cols + col];
        allowed = error(sum) * (std::fabs(up) + error(up)) + std::fabs(sum) * error(up);
      }
    }
    expected.allow_rounding(out_dtype);
    return expected;
  }

  LinearCase test;
  std::vector<Weight> parts;
  std::vector<float> bias;
  Matrix in, addend, products, exact;
};

const LinearProblem& linear_problem(const LinearCase& test, const Configuration& configuration, bool fp8_input) {
  static std::map<std::string, LinearProblem> problems;
  const std::string key = fmt::format("{} {} {}", test.name(), configuration.is_gpu, fp8_input);
  return problems.try_emplace(key, test, configuration, fp8_input).first->second;
}

// Of the worst row, relative to its size: it is rounded to steps of 1/127 of its peak after rotation.
float int8_error(const Matrix& matrix) {
  float worst = 0;
  for (int row = 0; row < matrix.rows; ++row) {
    std::vector<float> values(matrix[row].begin(), matrix[row].end());
    rotate_row(values);
    const float peak = std::max(std::ranges::max(values), -std::ranges::min(values));
    if (peak > 0) worst = std::max(worst, peak / kInt8Max / std::sqrt(12.0F) / root_mean_square(values));
  }
  return worst;
}

float int8_error(const Weight& weight) {
  Matrix values(std::min(weight.rows, 256), weight.cols);
  for (int row = 0; row < values.rows; ++row) decode_row(weight, row, values[row]);
  return int8_error(values);
}

// The error that a device may add by rounding a multiply's operands, relative to the result.
float operand_error(const Configuration& configuration, const LinearProblem& problem, DType input_dtype) {
  const DType dtype = configuration.options.dtype;
  if (input_dtype == DType::fp8) return kFastFp8Error;
  float worst = 0;
  if (problem.test.in_int8) {
    for (const Weight& part : problem.parts) worst = std::max(worst, int8_error(part));
    return std::hypot(worst, int8_error(problem.in));
  }
  for (const Weight& part : problem.parts) {
    const Layout& layout = part.segments[0].layout;
    const auto* dense = std::get_if<Dense>(&layout);
    if (configuration.is_gpu) {
      const bool exact = dense != nullptr && dense->dtype == dtype && !problem.test.quantize_fp8;
      worst = std::max(worst, exact ? 0 : 1.5F * roundoff(dtype));
    } else if (dtype != DType::f32 && dense == nullptr && !std::holds_alternative<Fp8>(layout)) {
      worst = kInt8Error;
    }
  }
  return worst;
}

class LinearRun {
 public:
  LinearRun(const Configuration& configuration, const LinearProblem& problem, int max_rows)
      : device(configuration),
        weight(device->pack(problem.parts, problem.options())),
        sources(max_rows),
        problem_(problem),
        bias_(problem.test.bias ? device.upload(problem.bias) : nullptr),
        out_(device.poisoned(max_rows, weight->outputs, problem.test.logits ? DType::f32 : device.dtype())) {
    device.reserve(max_rows);
    std::iota(sources.begin(), sources.end(), 0);
    for (int& row : sources) row = row < kDistinctRows ? row : static_cast<int>(random_bits(7, row) % kDistinctRows);
  }

  void set_input(DType dtype) {
    in_ = device.poisoned(out_.rows, weight->inputs, dtype);
    device.write(in_, problem_.in, sources);
  }

  Matrix multiply(int rows) {
    const Linear op = prepare(rows);
    device->linear(op);
    return device.read(op.out);
  }

  // Right after other multiplies of a pass, with which a back end may fuse it.
  void check_in_pass(Cases& cases, std::string_view name, const Expected& expected) {
    const Tensor spare = device.poisoned(1, out_.cols, out_.dtype);
    const Linear op = prepare(1);
    device->replay(0, [&] {
      for (int i = 0; i < 2; ++i) device->linear({op.in, op.weight, nullptr, false, spare});
      device->linear(op);
    });
    cases.check(name, compare(device.read(op.out), expected, sources));
  }

  Matrix multiply_to_fp8(int rows) {
    const Tensor out = device.poisoned(rows, out_.cols, DType::fp8);
    device->linear({.in = in_.slice(0, rows), .weight = weight.get(), .out = out});
    return device.read(out);
  }

  DType out_dtype() const { return out_.dtype; }

  Device device;
  std::unique_ptr<PackedWeight> weight;
  std::vector<int> sources;  // [rows]: which distinct row each one copies.

 private:
  Linear prepare(int rows) {
    const Tensor out = out_.slice(0, rows);
    if (problem_.test.accumulate) {
      device.write(out, problem_.addend, std::span(sources).first(rows));
    } else {
      device.poison(out);
    }
    return {in_.slice(0, rows), weight.get(), bias_, problem_.test.accumulate, out};
  }

  const LinearProblem& problem_;
  const float* bias_;
  Tensor in_;
  Tensor out_;
};

// Whether a device will round the inputs of this case to fp8, as a small weight of the same kind shows.
bool takes_fp8(Device& device, const LinearCase& test) {
  std::vector<Weight> parts;
  parts.reserve(test.parts.size());
  for (const WeightPart& part : test.parts) parts.push_back(random_weight(part.format, 128, test.inputs, 0));
  return device->pack(parts, {.gate = test.gate, .quantize_fp8 = test.quantize_fp8, .in_int8 = test.in_int8})
             ->input_dtype == DType::fp8;
}

// Subnormal codes lie 2^-9 of the scale apart, and a value may be rounded to them twice.
Expected allow_loose_fp8(Expected expected) {
  expected.allow_rounding(DType::fp8);
  for (int row = 0; row < expected.values.rows; ++row) {
    const auto values = expected.values[row];
    const float largest = std::max(std::ranges::max(values), -std::ranges::min(values));
    for (float& error : expected.errors[row]) error += kLoosestFp8Scale * largest / kFp8Max * 0x1p-10F;
  }
  return expected;
}

void check_linear(Cases& cases, const LinearCase& test, bool fp8_input) {
  const Configuration& configuration = cases.configuration;
  std::vector<int> counts = {1, 2, 7, 16, 33};
  if (configuration.is_gpu) counts.insert(counts.end(), {64, 100, 129, 256, 700, 2100});
  if (!configuration.is_gpu && test.inputs <= 96) counts.insert(counts.end(), {64, 100, 129, 256, 700});

  const LinearProblem& problem = linear_problem(test, configuration, fp8_input);
  LinearRun run(configuration, problem, counts.back());
  const DType input_dtype = run.weight->input_dtype;
  cases.check("shape", run.weight->inputs == test.inputs && run.weight->outputs == problem.exact.cols);
  const Expected expected = problem.expect(operand_error(configuration, problem, input_dtype), run.out_dtype());

  run.set_input(run.device.dtype());
  const Matrix distinct = run.multiply(kDistinctRows);
  for (const int rows : counts) {
    const Matrix got = run.multiply(rows);
    const Verdict verdict = compare(got, expected, run.sources);
    cases.check(fmt::format("M={}", rows), verdict);
    if (!verdict.passed || !configuration.options.deterministic) continue;
    cases.check(fmt::format("bits at M={} and 11", rows), compare_exactly(got, distinct, run.sources));
  }
  if (!configuration.is_gpu) return;
  run.check_in_pass(cases, "a lone row in a pass", expected);
  if (counts.back() >= run.weight->fewest_rows_to_fp8) {
    const Expected in_fp8 = allow_loose_fp8(problem.expect(kFastFp8Error, DType::f32));
    for (const int rows : {run.weight->fewest_rows_to_fp8, counts.back()})
      cases.check(fmt::format("M={} to fp8", rows), compare(run.multiply_to_fp8(rows), in_fp8, run.sources));
  }
  if (input_dtype == run.device.dtype()) return;
  run.set_input(input_dtype);
  run.check_in_pass(cases, fmt::format("{} in a pass", dtype_name(input_dtype)), expected);
  for (const int rows : {1, 33, counts.back()}) {
    cases.check(fmt::format("{} in M={}", dtype_name(input_dtype), rows),
                compare(run.multiply(rows), expected, run.sources));
  }
}

void check_linears(Cases& cases, const std::vector<LinearCase>& tests) {
  Device probe(cases.configuration);
  for (const LinearCase& test : tests) {
    cases.run(test.name(), [&] { check_linear(cases, test, cases.configuration.is_gpu && takes_fp8(probe, test)); });
  }
}

CONFORMANCE_TEST(LinearLayouts) {
  std::vector<LinearCase> tests;
  for (const RandomFormat format : all_random_formats()) {
    const bool wide_blocks = column_multiple(format) == 256;
    tests.push_back({wide_blocks ? 512 : 576, {{format, 192}}});
    if (cases.configuration.is_gpu) tests.push_back({wide_blocks ? 1280 : 896, {{format, 960}}});
  }
  check_linears(cases, tests);
}

CONFORMANCE_TEST(LinearEpilogues) {
  using enum RandomFormat;
  using enum Activation;
  const int size = cases.configuration.is_gpu ? 5 : 1;
  std::vector<LinearCase> tests;
  for (const RandomFormat format : {bf16, fp8_channel, awq, q4_k}) {
    const int inputs = format == q4_k ? 256 * size : cases.configuration.is_gpu ? 576 : 96;
    tests.push_back({.inputs = inputs, .parts = {{format, 64 * size}, {format, 32}, {format, 32}}, .bias = true});
    tests.push_back({.inputs = inputs, .parts = {{format, 64 * size}}, .bias = format == bf16, .accumulate = true});
    tests.push_back({.inputs = inputs, .parts = {{format, 96 * size}, {format, 96 * size}}, .gate = silu});
    tests.push_back({.inputs = inputs, .parts = {{format, 32 * size}, {format, 32 * size}}, .gate = gelu_tanh});
    tests.push_back({.inputs = inputs, .parts = {{format, size > 1 ? 1003 : 203}}, .logits = true});
  }
  check_linears(cases, tests);
}

CONFORMANCE_TEST(LinearParts) {
  using enum RandomFormat;
  check_linears(cases,
                {{.inputs = 512, .parts = {{q4_k, 128}, {q4_k, 64}, {q6_k, 64}}, .bias = true},
                 {.inputs = 576, .parts = {{q5_0, 64}, {bf16, 32}, {q8_0, 96}}},
                 {.inputs = 512, .parts = {{q4_k, 96}, {q5_k, 96}}, .gate = Activation::silu},
                 {.inputs = 896, .parts = {{exl2, 64}, {exl2, 64}}, .gate = Activation::silu},
                 {.inputs = 256, .parts = {{gptq_act_order, 64, 1}, {exl2, 32, 2}, {gptq, 32}}},
                 {.inputs = 256, .parts = {{fp8_tensor, 128}, {fp8_tensor, 64}, {fp8_channel, 64}}},
                 {.inputs = 384, .parts = {{fp8_block, 192}, {fp8_block, 64}, {fp8_block, 64}}},
                 {.inputs = 576, .parts = {{bf16, 128}, {bf16, 64}}, .bias = true, .quantize_fp8 = true},
                 {.inputs = 256, .parts = {{f16, 96}, {f16, 96}}, .gate = Activation::silu, .quantize_fp8 = true},
                 {.inputs = 256, .parts = {{q6_k, 1003}}, .logits = true}});
}

CONFORMANCE_TEST(LinearInInt8) {
  using enum RandomFormat;
  using enum Activation;
  std::vector<LinearCase> tests = {{.inputs = 480, .parts = {{bf16, 96}, {f16, 32}}, .bias = true}};
  if (cases.configuration.is_gpu) {
    for (const RandomFormat format : all_random_formats())
      tests.push_back({column_multiple(format) == 256 ? 768 : 896, {{format, 192}}});
    tests.insert(tests.end(), {{.inputs = 4096, .parts = {{bf16, 1024}}, .outliers = true},
                               {.inputs = 14336, .parts = {{awq, 5120}}, .accumulate = true, .outliers = true},
                               {.inputs = 480, .parts = {{bf16, 320}, {bf16, 320}}, .gate = silu},
                               {.inputs = 480, .parts = {{q4_0, 168}, {q5_0, 168}}, .gate = gelu_tanh},
                               {.inputs = 576, .parts = {{q5_0, 64}, {bf16, 32}, {q8_0, 96}}, .bias = true},
                               {.inputs = 896, .parts = {{exl2, 64}, {exl2, 64}}, .gate = silu},
                               {.inputs = 256, .parts = {{gptq_act_order, 64, 1}, {exl2, 32, 2}, {gptq, 32}}}});
  }
  for (LinearCase& test : tests) test.in_int8 = true;
  check_linears(cases, tests);
}

// On a GPU the shapes of real models; on a CPU, which takes any shape, the ragged ones.
CONFORMANCE_TEST(LinearShapes) {
  using enum RandomFormat;
  if (!cases.configuration.is_gpu) {
    return check_linears(cases, {{.inputs = 37, .parts = {{bf16, 5}, {f16, 19}, {f32, 1}}, .bias = true},
                                 {.inputs = 259, .parts = {{fp8_block, 43}, {bf16, 43}}, .gate = Activation::silu},
                                 {.inputs = 32, .parts = {{q8_0, 35}}, .accumulate = true},
                                 {.inputs = 4096, .parts = {{q4_k, 24}, {exl2, 8}, {bf16, 8}}}});
  }
  check_linears(cases, {{.inputs = 4096, .parts = {{bf16, 4096}, {bf16, 1024}, {bf16, 1024}}},
                        {.inputs = 14336, .parts = {{bf16, 4096}}, .accumulate = true},
                        {.inputs = 4096, .parts = {{bf16, 3072}, {bf16, 3072}}, .gate = Activation::silu},
                        {.inputs = 4096, .parts = {{fp8_channel, 6144}}},
                        {.inputs = 14336, .parts = {{fp8_tensor, 4096}}, .accumulate = true},
                        {.inputs = 4096, .parts = {{fp8_channel, 2048}, {fp8_channel, 2048}}, .gate = Activation::silu},
                        {.inputs = 14336, .parts = {{awq, 4096}}, .accumulate = true},
                        {.inputs = 4096, .parts = {{q4_k, 4096}, {q4_k, 1024}, {q6_k, 1024}}},
                        {.inputs = 4096, .parts = {{exl2, 1024}, {exl2, 1024}}, .gate = Activation::silu}});
}

CONFORMANCE_TEST(LinearInvariants) {
  using enum RandomFormat;
  for (const LinearCase& test : std::vector<LinearCase>{{256, {{bf16, 192}}},
                                                        {256, {{fp8_channel, 192}}},
                                                        {256, {{q4_k, 192}}},
                                                        {.inputs = 256, .parts = {{bf16, 192}}, .in_int8 = true}}) {
    cases.run(test.name(), [&] {
      LinearProblem problem = linear_problem(test, cases.configuration, false);
      Configuration configuration = cases.configuration;
      const auto multiply = [&] {
        LinearRun run(configuration, problem, kDistinctRows);
        run.set_input(run.device.dtype());
        return run.multiply(kDistinctRows);
      };
      const Matrix first = multiply();
      configuration.options.threads = 1;
      if (configuration.options.deterministic) cases.check("bits on one thread", compare_exactly(multiply(), first));

      problem.in[4][100] = NAN;
      const Matrix spoiled = multiply();
      const auto is_nan = [](float value) { return std::isnan(value); };
      cases.check("a NaN reaches its whole row", std::ranges::all_of(spoiled[4], is_nan));
      cases.check("and no other", std::ranges::count_if(spoiled.values, is_nan) <= spoiled.cols);
    });
  }
  cases.run("gated into fp8", [&] {
    constexpr int kRows = 300;
    const LinearCase test = {
        .inputs = 256, .parts = {{fp8_channel, 288}, {fp8_channel, 288}}, .gate = Activation::silu};
    LinearProblem problem = linear_problem(test, cases.configuration, false);
    problem.in[4][100] = NAN;
    LinearRun run(cases.configuration, problem, kRows);
    if (run.weight->fewest_rows_to_fp8 > kRows) return;
    run.set_input(run.device.dtype());
    const Matrix spoiled = run.multiply_to_fp8(kRows);
    for (int row = 0; row < kRows; ++row) {
      const auto nans = std::ranges::count_if(spoiled[row], [](float value) { return std::isnan(value); });
      cases.check("a NaN reaches its whole row and no other", nans == (run.sources[row] == 4 ? spoiled.cols : 0));
    }
  });
}

}  // namespace
}  // namespace millrace::testing
