#include "model/forward.h"

#include <array>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace millrace {

ForwardPass::ForwardPass(Backend& backend, const ModelSpec& spec, const PackedModel& weights, const KvCache& cache,
                         const Arena& arena, const Batch& batch, const BatchShape& shape)
    : backend_(backend),
      spec_(spec),
      weights_(weights),
      cache_(cache),
      batch_(batch),
      shape_(shape),
      dtype_(backend.activation_dtype()),
      arena_(arena),
      rows_(shape.rows) {}

void ForwardPass::run(const Token* sampled) {
  embed(sampled);
  for (int index = 0; index < spec_.layers; ++index) {
    const PackedLayer& layer = weights_.layers[index];
    Tensor attended = attend(layer, spec_.cache_slots[index]);
    if (index == spec_.layers - 1) {
      // The cache is complete, so only the output rows matter from here on. Adapters go by the batch's own rows.
      if (shape_.output_rows == 0) return;
      if (!shape_.all_rows_output && !weights_.has_adapters) attended = keep_output_rows(attended);
    }
    add_to_residual(layer.attention_output, attended, layer.attention_post_norm);
    feed_forward(layer);
  }
  finish();
}

void ForwardPass::embed(const Token* sampled) {
  // Gemma rounds its scale to the activations' type before it multiplies.
  std::array scale = {spec_.scaled_embeddings ? std::sqrt(static_cast<float>(spec_.hidden_size)) : 1.0F};
  uint32_t rounded = 0;
  from_floats(scale, dtype_, &rounded);
  to_floats(dtype_, &rounded, scale);
  backend_.embed(batch_, *weights_.embeddings, sampled, scale[0], residual());
}

Tensor ForwardPass::attend(const PackedLayer& layer, CacheSlot slot) {
  const Tensor normed = input_of(layer.qkv);
  const Tensor qkv = activations(arena_.wide, spec_.qkv_size());
  const Tensor attended = input_of(layer.attention_output);
  norm_residual(layer.attention_norm, normed);
  project(layer.qkv, normed, qkv);
  backend_.attention(batch_, {.qkv = qkv,
                              .q_norm = layer.q_norm.data(),
                              .k_norm = layer.k_norm.data(),
                              .epsilon = spec_.norm_epsilon,
                              .group = slot.group,
                              .cache = cache_.slab(slot.slab),
                              .cache_pages = cache_.pages,
                              .out = attended});
  return attended;
}

void ForwardPass::feed_forward(const PackedLayer& layer) {
  const Tensor normed = input_of(layer.gate_up);
  const Tensor gated = activations(arena_.wide, spec_.intermediate_size);
  norm_residual(layer.mlp_norm, normed);
  if (weights_.has_adapters) {
    const Tensor gate_and_up = activations(arena_.ungated, 2 * spec_.intermediate_size);
    project(layer.gate_up, normed, gate_and_up);
    backend_.gate(gate_and_up, spec_.activation, gated);
  } else {
    project(layer.gate_up, normed, gated);
  }
  add_to_residual(layer.down, gated, layer.mlp_post_norm);
}

// Each gather writes over what has just become free.
Tensor ForwardPass::keep_output_rows(Tensor attended) {
  const Tensor whole_residual = residual();
  rows_ = shape_.output_rows;
  const Tensor kept = arena_.wide.tensor(attended.dtype, rows_, attended.cols);
  backend_.gather_output_rows(batch_, attended, kept);
  std::swap(arena_.residual, arena_.narrow);
  backend_.gather_output_rows(batch_, whole_residual, residual());
  return kept;
}

void ForwardPass::finish() {
  if (weights_.has_adapters && !shape_.all_rows_output) {
    const Tensor normed = activations(arena_.narrow, spec_.hidden_size);
    norm_residual(weights_.final_norm, normed);
    backend_.gather_output_rows(batch_, normed, result());
  } else {
    norm_residual(weights_.final_norm, result());
  }
}

void ForwardPass::norm_residual(const DeviceVector& weight, Tensor out) {
  const float* post_norm = std::exchange(pending_post_norm_, nullptr);
  backend_.add_norm({.residual = residual(),
                     .delta = post_norm != nullptr ? activations(arena_.delta, spec_.hidden_size) : Tensor{},
                     .delta_weight = post_norm,
                     .weight = weight.data(),
                     .epsilon = spec_.norm_epsilon,
                     .out = out});
}

// The multiply adds as it writes. An output that must be normed first is left for the next norm_residual to add.
void ForwardPass::add_to_residual(const PackedProjection& projection, Tensor in, const DeviceVector& post_norm) {
  if (spec_.traits.post_norms) {
    project(projection, in, activations(arena_.delta, spec_.hidden_size));
    pending_post_norm_ = post_norm.data();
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
  if (projection.lora) backend_.add_lora(batch_, *projection.lora, in, out);
}

Tensor ForwardPass::activations(const Region& region, int cols) const { return region.tensor(dtype_, rows_, cols); }

// Whoever writes a multiply's input writes it in the type that the multiply prefers, unless an adapter reads it too.
Tensor ForwardPass::input_of(const PackedProjection& projection) const {
  const DType dtype = weights_.has_adapters ? dtype_ : projection.weight->input_dtype;
  MILLRACE_CHECK(dtype_size(dtype) <= dtype_size(dtype_));
  return arena_.narrow.tensor(dtype, rows_, projection.weight->inputs);
}

Tensor ForwardPass::residual() const { return activations(arena_.residual, spec_.hidden_size); }

Tensor ForwardPass::result() const { return arena_.wide.tensor(dtype_, shape_.output_rows, spec_.hidden_size); }

}  // namespace millrace
