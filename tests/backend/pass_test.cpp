// The ops of a layer, enqueued as one pass, which a back end may fuse. Each result is held against the same op run
// alone on the inputs that the pass gave it; the other tests hold those against the reference.
#include <fmt/format.h>

#include <variant>

#include "backend/suite.h"
#include "weights/random_weight.h"

namespace millrace::testing {
namespace {

struct PassCase {
  RandomFormat format;
  int hidden;
  int inner;
  bool in_int8 = false;
};

class LayerPass {
 public:
  LayerPass(const Configuration& configuration, const PassCase& test)
      : configuration_(configuration), test_(test), device_(configuration) {
    output_ = pack({test.hidden}, test.hidden);
    gate_up_ = pack({test.inner, test.inner}, test.hidden, Activation::silu);
    down_ = pack({test.hidden}, test.inner);
    qkv_ = pack({test.hidden, 64, 64}, test.hidden);
    norm_weights_ = device_.upload(random_matrix(1, test.hidden, 1, 0.3F, 1).values);
    device_.reserve(8);
  }

  void check(Cases& cases, int rows) {
    const Tensor first = activations(rows, test_.hidden), second = activations(rows, test_.hidden);
    const Tensor mixed = input_of(*output_, rows), gated = activations(rows, test_.inner);
    const Tensor for_mlp = input_of(*gate_up_, rows), for_qkv = input_of(*qkv_, rows);
    const std::vector<std::variant<AddNorm, Linear>> ops = {
        Linear{mixed, output_.get(), nullptr, true, first},
        AddNorm{.residual = first, .weight = norm_weights_, .epsilon = 1e-5F, .out = for_mlp},
        Linear{.in = for_mlp, .weight = gate_up_.get(), .out = gated},
        Linear{gated, down_.get(), nullptr, true, second},
        AddNorm{.residual = second, .weight = norm_weights_, .epsilon = 1e-5F, .out = for_qkv},
        Linear{.in = for_qkv, .weight = qkv_.get(), .out = activations(rows, qkv_->outputs)}};

    // The third time replays a recording. New inputs show an op that read the last time's.
    for (int time = 0; time < 3; ++time) {
      const Matrix residual = configuration_.representable(random_matrix(rows, test_.hidden, 10 + time));
      device_.write(mixed, random_matrix(rows, test_.hidden, 20 + time));
      for (const Tensor& tensor : {first, second}) device_.write(tensor, residual);
      device_->replay(rows, [&] {
        for (const auto& op : ops) std::visit([&](const auto& one) { run(one); }, op);
      });
      for (size_t i = 0; i < ops.size(); ++i) {
        cases.check(fmt::format("op {} at M={}, time {}", i, rows, time),
                    std::visit([&](const auto& op) { return compare_with_lone(op, residual); }, ops[i]));
      }
    }
  }

 private:
  std::unique_ptr<PackedWeight> pack(const std::vector<int>& heights, int cols, Activation gate = Activation::none) {
    std::vector<Weight> parts;
    parts.reserve(heights.size());
    for (const int rows : heights) parts.push_back(random_weight(test_.format, rows, cols, ++seed_));
    return device_->pack(parts, {.gate = gate, .in_int8 = test_.in_int8});
  }

  Tensor activations(int rows, int cols) { return device_.poisoned(rows, cols, device_.dtype()); }

  Tensor input_of(const PackedWeight& weight, int rows) {
    return device_.poisoned(rows, weight.inputs, rows <= weight.most_plain_rows ? device_.dtype() : weight.input_dtype);
  }

  void run(const AddNorm& op) { device_->add_norm(op); }
  void run(const Linear& op) { device_->linear(op); }

  Verdict compare_with_lone(AddNorm op, const Matrix& /*residual*/) {
    const Tensor in_pass = std::exchange(op.out, activations(op.out.rows, op.out.cols));
    run(op);
    Expected expected(device_.read(op.out));
    expected.allow_rounding(in_pass.dtype);
    return compare(device_.read(in_pass), expected);
  }

  // Both round their operands alike, but they add in different orders, and fp8 sums alone keep fewer bits.
  Verdict compare_with_lone(Linear op, const Matrix& residual) {
    const Tensor in_pass = std::exchange(op.out, activations(op.out.rows, op.out.cols));
    if (op.accumulate) device_.write(op.out, residual);
    run(op);
    Expected expected(device_.read(op.out));
    expected.allow_rounding(in_pass.dtype);
    expected.allow_of_row(op.weight->input_dtype == DType::fp8 ? 0.01F : 2 * roundoff(device_.dtype()));
    return compare(device_.read(in_pass), expected);
  }

  const Configuration& configuration_;
  PassCase test_;
  Device device_;
  uint64_t seed_ = 0;
  std::unique_ptr<PackedWeight> output_, gate_up_, down_, qkv_;
  const float* norm_weights_ = nullptr;
};

CONFORMANCE_TEST(LayerInOnePass) {
  using enum RandomFormat;
  std::vector<PassCase> tests = {{bf16, 96, 160}};
  if (cases.configuration.is_gpu) {
    tests.insert(tests.end(), {{bf16, 576, 1536},
                               {fp8_channel, 576, 1536},
                               {bf16, 576, 1568, true},
                               {q4_0, 576, 1536},
                               {q4_k, 512, 2304},
                               {gptq_act_order, 512, 1024},
                               {awq, 512, 1024, true},
                               {fp8_channel, 2304, 9216},
                               {awq, 2304, 9216}});
  }
  for (const PassCase& test : tests) {
    cases.run(fmt::format("{} {}x{}{}", random_format_name(test.format), test.hidden, test.inner,
                          test.in_int8 ? " in_int8" : ""),
              [&] {
                LayerPass pass(cases.configuration, test);
                for (const int rows : {1, 2}) pass.check(cases, rows);
              });
  }
}

}  // namespace
}  // namespace millrace::testing
