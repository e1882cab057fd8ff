#include "model/forward.h"

#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/error.h"

namespace millrace {

ForwardPass::ForwardPass(Backend& backend, const ModelSpec& spec, const PackedModel& weights, const Cache& cache,
                         const Arena& arena, const LoadedBatch& step, const LoadedBatch& outputs)
    : backend_(backend),
      spec_(spec),
      weights_(weights),
      cache_(cache),
      shape_(step.shape),
      outputs_(outputs),
      dtype_(backend.activation_dtype()),
      batch_(step.batch),
      arena_(arena),
      rows_(step.shape.rows),
      has_only_outputs_(step.shape.all_rows_output) {}

void ForwardPass::run(const Token* sampled) {
  embed(sampled);
  if (spec_.layer_input_size > 0) make_layer_inputs(sampled);
  const int last_caching = spec_.last_caching_layer();
  for (int index = 0; index < spec_.layer_count(); ++index) {
    const PackedLayer& layer = weights_.layers[index];
    Tensor mixed = spec_.layers[index].mixer == Mixer::attention ? attend(index) : apply_delta_rule(index);
    if (index == last_caching) {
      // The cache is complete, so only the output rows matter from here on. Adapters go by a batch's own rows.
      if (shape_.output_rows == 0) return;
      if (!has_only_outputs_ && (outputs_.batch != nullptr || !weights_.has_adapters)) mixed = keep_output_rows(mixed);
    }
    add_to_residual(layer[Projection::mixer_output], mixed, layer[LayerVector::mixer_post_norm]);
    feed_forward(index);
    if (spec_.layer_input_size > 0) add_layer_input(index);
    pending_scale_ = layer.scalar;
  }
  finish();
}

void ForwardPass::embed(const Token* sampled) {
  std::array scale = {spec_.embedding_scale};
  if (spec_.scaled_embeddings) {
    scale = {std::sqrt(static_cast<float>(spec_.hidden_size))};
    uint32_t rounded = 0;
    from_floats(scale, dtype_, &rounded);
    to_floats(dtype_, &rounded, scale);
  }
  backend_.embed(*batch_, *weights_.embeddings, sampled, scale[0], residual());
}

// (table * sqrt(size) + rms_norm(projection / sqrt(hidden_size))) / sqrt(2), for each layer's share of a row.
void ForwardPass::make_layer_inputs(const Token* sampled) {
  const PackedLayerInputs& inputs = weights_.layer_inputs;
  const int size = spec_.layer_input_size;
  backend_.embed(*batch_, *inputs.table, sampled, std::sqrt(static_cast<float>(size)),
                 layer_inputs(arena_.layer_inputs));
  project(inputs.projection, residual(), layer_inputs(arena_.spare_inputs));
  const Tensor projected = arena_.spare_inputs.tensor(dtype_, rows_ * spec_.layer_count(), size);
  backend_.add_norm({.residual = arena_.layer_inputs.tensor(dtype_, projected.rows, size),
                     .delta = projected,
                     .delta_weight = inputs.norm.data(),
                     .scale = 1 / std::numbers::sqrt2_v<float>,
                     .epsilon = spec_.norm_epsilon * static_cast<float>(spec_.hidden_size),
                     .out = projected});
}

Tensor ForwardPass::attend(int index) {
  const LayerSpec& shape = spec_.layers[index];
  const AttentionSpec& kind = spec_.attention(shape);
  const PackedLayer& layer = weights_.layers[index];
  const LayerTraits& traits = spec_.traits;
  const Tensor normed = input_of(layer[Projection::mixer_input]);
  const Tensor qkv = activations(arena_.wide, spec_.mixer_inputs(shape));
  const Tensor out = input_of(layer[Projection::mixer_output]);
  norm_residual(layer[LayerVector::mixer_norm], normed);
  project(layer[Projection::mixer_input], normed, qkv);

  Attention op = {.qkv = qkv,
                  .q_norm = layer[LayerVector::q_norm],
                  .k_norm = layer[LayerVector::k_norm],
                  .norms_values = traits.norms_values,
                  .epsilon = spec_.norm_epsilon,
                  .sinks = layer[LayerVector::sinks],
                  .group = shape.cache.group,
                  .writes_cache = !shape.shares_cache,
                  .cache = cache_.layout.keys_and_values(index, cache_.memory.get(), cache_.pages),
                  .cache_pages = cache_.pages,
                  .page_stride = cache_.layout.page_stride(),
                  .out = traits.gates_attention ? activations(arena_.delta, out.cols) : out};
  if (traits.head_norms == HeadNorms::all_heads) {
    backend_.norm_columns({{qkv}, kind.query_size(), std::exchange(op.q_norm, nullptr), op.epsilon});
    backend_.norm_columns({{qkv, kind.query_size()}, kind.key_size(), std::exchange(op.k_norm, nullptr), op.epsilon});
  }
  backend_.attention(*batch_, op);
  if (traits.gates_attention) backend_.gate({{qkv, qkv.cols - out.cols}, {op.out}, Activation::sigmoid, out});
  return out;
}

Tensor ForwardPass::apply_delta_rule(int index) {
  const PackedLayer& layer = weights_.layers[index];
  const DeltaSpec& delta = spec_.mixers.delta;
  const Tensor normed = activations(arena_.narrow, spec_.hidden_size);
  const DeltaRule op = {.qkvz = activations(arena_.wide, spec_.mixer_inputs(spec_.layers[index])),
                        .rates = activations(arena_.delta, 2 * delta.value_heads),
                        .taps = layer[LayerVector::taps],
                        .log_decay = layer[LayerVector::log_decay],
                        .decay_bias = layer[LayerVector::decay_bias],
                        .norm = layer[LayerVector::delta_norm],
                        .epsilon = spec_.norm_epsilon,
                        .states = cache_.layout.states(index, cache_.memory.get(), cache_.pages),
                        .out = activations(arena_.narrow, delta.value_size())};
  norm_residual(layer[LayerVector::mixer_norm], normed);
  project(layer[Projection::rates], normed, op.rates);
  project(layer[Projection::mixer_input], normed, op.qkvz);
  backend_.delta_rule(*batch_, op);
  return op.out;
}

void ForwardPass::feed_forward(int index) {
  if (spec_.layers[index].has_experts)
    return spec_.traits.norms == Norms::around ? feed_both_branches(index) : feed_experts(index);
  const PackedLayer& layer = weights_.layers[index];
  const Tensor normed = input_of(layer[Projection::gate_up]);
  norm_residual(layer[LayerVector::mlp_norm], normed);
  add_to_residual(layer[Projection::down], widen(index, normed), layer[LayerVector::mlp_post_norm]);
}

void ForwardPass::feed_experts(int index) {
  const PackedLayer& layer = weights_.layers[index];
  const Tensor normed = activations(arena_.narrow, spec_.hidden_size);
  const Tensor shared = spec_.traits.shared_expert ? activations(arena_.delta, spec_.hidden_size) : Tensor{};
  norm_residual(layer[LayerVector::mlp_norm], normed);
  if (spec_.traits.shared_expert) project(layer[Projection::down], widen(index, normed), shared);
  Experts op = experts_of(index, normed, route(index, normed));
  op.shared = shared;
  op.accumulate = true;
  op.out = residual();
  backend_.mix_experts(op);
}

// The router, the experts and the dense MLP each norm the residual in their own way.
void ForwardPass::feed_both_branches(int index) {
  using enum LayerVector;
  const PackedLayer& layer = weights_.layers[index];
  const Tensor narrow = activations(arena_.narrow, spec_.hidden_size);
  norm_residual(layer[router_norm], narrow);
  Experts op = experts_of(index, narrow, route(index, narrow));
  op.out = activations(arena_.delta, spec_.hidden_size);
  norm_residual(layer[expert_norm], narrow);
  backend_.mix_experts(op);
  backend_.norm_columns({{op.out}, op.out.cols, layer[expert_post_norm], spec_.norm_epsilon});

  const Tensor normed = input_of(layer[Projection::gate_up]);
  norm_residual(layer[mlp_norm], normed);
  project(layer[Projection::down], widen(index, normed), narrow);
  backend_.add_norm({.residual = op.out,
                     .delta = narrow,
                     .delta_weight = layer[dense_post_norm],
                     .epsilon = spec_.norm_epsilon,
                     .out = narrow});
  pending_post_norm_ = layer[mlp_post_norm];
}

// The first half of the dense MLP.
Tensor ForwardPass::widen(int index, Tensor normed) {
  const PackedProjection& gate_up = weights_.layers[index][Projection::gate_up];
  const bool in_fp8 = rows_ >= gate_up.weight->fewest_rows_to_fp8 &&
                      input_of(weights_.layers[index][Projection::down]).dtype == DType::fp8;
  const Tensor gated = arena_.wide.tensor(in_fp8 ? DType::fp8 : dtype_, rows_, spec_.layers[index].intermediate_size);
  if (weights_.has_adapters) {
    const Tensor gate_and_up = activations(arena_.ungated, 2 * gated.cols);
    project(gate_up, normed, gate_and_up);
    backend_.gate({{gate_and_up}, {gate_and_up, gated.cols}, spec_.activation, gated});
  } else {
    project(gate_up, normed, gated);
  }
  return gated;
}

Tensor ForwardPass::route(int index, Tensor normed) {
  const PackedWeight* router = weights_.layers[index][Projection::router].weight.get();
  const Tensor scores = arena_.wide.tensor(DType::f32, rows_, router->outputs);
  backend_.linear({.in = normed, .weight = router, .out = scores});
  return scores;
}

Experts ForwardPass::experts_of(int index, Tensor normed, Tensor scores) const {
  const PackedLayer& layer = weights_.layers[index];
  const PackedExperts& experts = layer.experts;
  return {.spec = spec_.experts,
          .in = normed,
          .scores = scores,
          .score_bias = layer[Projection::router].bias.data(),
          .weight_scales = layer[LayerVector::expert_scales],
          .gate_up = experts.gate_up.get(),
          .up = experts.up.get(),
          .down = experts.down.get(),
          .gate_bias = experts.gate_bias.data(),
          .up_bias = experts.up_bias.data(),
          .down_bias = experts.down_bias.data(),
          .workspace = arena_.expert_workspace};
}

void ForwardPass::add_layer_input(int index) {
  const PackedLayer& layer = weights_.layers[index];
  const Tensor in = input_of(layer[Projection::layer_input_gate]);
  const Tensor gate = activations(arena_.wide, spec_.layer_input_size);
  const Tensor gated = input_of(layer[Projection::layer_input_output]);
  norm_residual(nullptr, in);
  project(layer[Projection::layer_input_gate], in, gate);
  backend_.gate({{gate}, {layer_inputs(arena_.layer_inputs), index * gate.cols}, spec_.activation, gated});
  add_to_residual(layer[Projection::layer_input_output], gated, layer[LayerVector::layer_input_norm]);
}

// Each gather writes over what has just become free.
Tensor ForwardPass::keep_output_rows(Tensor mixed) {
  const Tensor whole_residual = residual();
  const Tensor whole_inputs = layer_inputs(arena_.layer_inputs);
  rows_ = shape_.output_rows;
  Tensor kept = arena_.wide.tensor(mixed.dtype, rows_, mixed.cols);
  backend_.gather_output_rows(*batch_, mixed, kept);
  std::swap(arena_.residual, arena_.narrow);
  backend_.gather_output_rows(*batch_, whole_residual, residual());
  std::swap(arena_.layer_inputs, arena_.spare_inputs);
  if (whole_inputs.cols > 0) backend_.gather_output_rows(*batch_, whole_inputs, layer_inputs(arena_.layer_inputs));
  has_only_outputs_ = true;
  if (outputs_.batch != nullptr) {
    batch_ = outputs_.batch;
    kept.rows = rows_ = outputs_.shape.rows;
  }
  return kept;
}

void ForwardPass::finish() {
  const Tensor normed = activations(has_only_outputs_ ? arena_.wide : arena_.narrow, spec_.hidden_size);
  norm_residual(weights_.final_norm.data(), normed);
  if (!has_only_outputs_) backend_.gather_output_rows(*batch_, normed, result());
}

void ForwardPass::norm_residual(const float* weight, Tensor out) {
  const float* post_norm = std::exchange(pending_post_norm_, nullptr);
  backend_.add_norm({.residual = residual(),
                     .delta = post_norm != nullptr ? activations(arena_.delta, spec_.hidden_size) : Tensor{},
                     .delta_weight = post_norm,
                     .scale = std::exchange(pending_scale_, 1),
                     .weight = weight,
                     .epsilon = spec_.norm_epsilon,
                     .out = out});
}

// The multiply adds as it writes. An output that must be normed first is left for the next norm_residual to add.
void ForwardPass::add_to_residual(const PackedProjection& projection, Tensor in, const float* post_norm) {
  if (post_norm != nullptr) {
    project(projection, in, activations(arena_.delta, spec_.hidden_size));
    pending_post_norm_ = post_norm;
  } else {
    project(projection, in, residual(), /*accumulate=*/true);
  }
}

void ForwardPass::project(const PackedProjection& projection, Tensor in, Tensor out, bool accumulate) {
  backend_.linear({.in = in,
                   .weight = projection.weight.get(),
                   .bias = projection.bias.data(),
                   .accumulate = accumulate,
                   .out = out});
  if (projection.lora) backend_.add_lora(*batch_, *projection.lora, in, out);
}

Tensor ForwardPass::activations(const Region& region, int cols) const { return region.tensor(dtype_, rows_, cols); }

// Whoever writes a multiply's input writes it in the type that the multiply prefers, unless an adapter reads it too.
Tensor ForwardPass::input_of(const PackedProjection& projection) const {
  const bool is_plain = weights_.has_adapters || rows_ <= projection.weight->most_plain_rows;
  const DType dtype = is_plain ? dtype_ : projection.weight->input_dtype;
  MILLRACE_CHECK(dtype_size(dtype) <= dtype_size(dtype_));
  return arena_.narrow.tensor(dtype, rows_, projection.weight->inputs);
}

Tensor ForwardPass::residual() const { return activations(arena_.residual, spec_.hidden_size); }

Tensor ForwardPass::layer_inputs(const Region& region) const {
  return activations(region, spec_.layer_count() * spec_.layer_input_size);
}

Tensor ForwardPass::result() const { return arena_.wide.tensor(dtype_, shape_.output_rows, spec_.hidden_size); }

}  // namespace millrace
