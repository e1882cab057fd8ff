#include "model/pooled_head.h"

#include <Eigen/Core>
#include <cmath>
#include <numbers>
#include <numeric>

#include "formats/checkpoint.h"
#include "formats/stored_tensor.h"
#include "model/module_reader.h"

namespace millrace {
namespace {

Eigen::Map<Eigen::ArrayXf> as_array(std::vector<float>& values) { return {values.data(), std::ssize(values)}; }
Eigen::Map<const Eigen::ArrayXf> as_array(const std::vector<float>& values) {
  return {values.data(), std::ssize(values)};
}

void apply_curve(HeadCurve curve, std::vector<float>& values) {
  if (curve == HeadCurve::unit_length) {
    const auto square = [](double x) { return x * x; };  // Eigen's widening cast takes five times as long.
    const double squares = std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(), square);
    as_array(values) /= static_cast<float>(std::sqrt(squares));
  }
  if (curve == HeadCurve::tanh) std::ranges::transform(values, values.begin(), [](float x) { return std::tanh(x); });
  if (curve == HeadCurve::relu) std::ranges::replace_if(values, [](float x) { return x < 0; }, 0.0F);
  if (curve != HeadCurve::gelu) return;
  for (float& x : values) x *= (1 + std::erf(x / std::numbers::sqrt2_v<float>)) / 2;
}

// The one row that gives the difference of the scored tokens' logits.
std::vector<float> scoring_row(ModuleReader& modules, const ModelSpec& spec) {
  const std::string table = modules.has("lm_head") || !spec.tied_embeddings ? "lm_head"
                            : modules.has("embed_tokens")                   ? "embed_tokens"
                                                                            : "model.embed_tokens";
  const Weight head = modules.matrix(table, spec.vocab_size, spec.hidden_size);
  std::vector<float> row(spec.hidden_size);
  std::vector<float> other(spec.hidden_size);
  decode_row(head, spec.pooling.scored_tokens.front(), row);
  if (spec.pooling.scored_tokens.size() > 1) decode_row(head, spec.pooling.scored_tokens.back(), other);
  as_array(row) -= as_array(other);
  return row;
}

}  // namespace

PooledHead::PooledHead(const Checkpoint& checkpoint, const ModelSpec& spec, bool dummy_weights)
    : epsilon_(spec.norm_epsilon),
      squash_(spec.pooling.squash),
      normalizes_(spec.pooling.normalizes && spec.pooling.role <= ModelRole::embedder) {
  if (spec.pooling.head.empty() && spec.pooling.scored_tokens.empty()) return;
  ModuleReader modules(checkpoint, dummy_weights ? std::optional(DType::f32) : std::nullopt);
  if (!spec.pooling.scored_tokens.empty()) layers_.push_back({scoring_row(modules, spec)});
  int inputs = spec.hidden_size;
  for (const HeadLayer& wanted : spec.pooling.head) {
    Layer& layer = layers_.emplace_back(Layer{.curve = wanted.curve});
    if (wanted.outputs == 0) continue;
    if (wanted.file.empty() || dummy_weights) {
      layer.weights = modules.floats(wanted.module, wanted.outputs, inputs);
      layer.bias = modules.bias(wanted.module, wanted.outputs, /*is_optional=*/true);
    } else {
      const TensorTable tensors = checkpoint.tensors_of(wanted.file);
      tensors.at(wanted.module + ".weight").expect_shape({wanted.outputs, inputs});
      layer.weights = tensors.at(wanted.module + ".weight").floats();
      if (const StoredTensor* bias = tensors.find(wanted.module + ".bias")) {
        bias->expect_shape({wanted.outputs});
        layer.bias = bias->floats();
      }
    }
    inputs = wanted.outputs;
    if (wanted.norm.empty()) continue;
    layer.norm_weights = modules.norm(wanted.norm, inputs);
    layer.norm_bias = modules.bias(wanted.norm, inputs, /*is_optional=*/true);
  }
}

std::vector<float> PooledHead::apply(std::vector<float> pooled, int dimensions) const {
  for (const Layer& layer : layers_) {
    if (!layer.weights.empty()) {
      std::vector<float> out(layer.weights.size() / pooled.size());
      const Eigen::Map<const Eigen::MatrixXf> columns(layer.weights.data(), std::ssize(pooled), std::ssize(out));
      for (int i = 0; i < std::ssize(out); ++i) out[i] = columns.col(i).dot(as_array(pooled).matrix());
      pooled = std::move(out);
    }
    if (!layer.bias.empty()) as_array(pooled) += as_array(layer.bias);
    apply_curve(layer.curve, pooled);
    if (layer.norm_weights.empty()) continue;
    as_array(pooled) -= as_array(pooled).mean();
    as_array(pooled) *= as_array(layer.norm_weights) / std::sqrt(as_array(pooled).square().mean() + epsilon_);
    if (!layer.norm_bias.empty()) as_array(pooled) += as_array(layer.norm_bias);
  }
  if (dimensions > 0) pooled.resize(dimensions);
  if (normalizes_) apply_curve(HeadCurve::unit_length, pooled);
  Eigen::Map<Eigen::ArrayXf> values = as_array(pooled);
  if (!values.allFinite()) return {};
  if (squash_ == Squash::sigmoid) values = 1 / (1 + (-values).exp());
  if (squash_ == Squash::softmax) {
    values = (values - values.maxCoeff()).exp();
    values /= values.sum();
  }
  return pooled;
}

}  // namespace millrace
