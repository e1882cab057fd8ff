#include "plan/cost/weight_tally.h"

#include <algorithm>
#include <span>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/cpu/packing.h"
#include "backend/cuda/memory_plan.h"
#include "backend/cuda/quantized/quantized_plan.h"
#include "base/arithmetic.h"

namespace millrace {
namespace {

// The driver gives an allocation of over half this size whole blocks of it.
constexpr uint64_t kDriverBlockBytes = uint64_t{2} << 20;

MatrixKind kind_of(std::span<const Weight> parts, bool is_gpu) {
  const Layout& layout = parts.front().segments.front().layout;
  // A CPU has one kernel for all integer layouts.
  if (std::holds_alternative<SuperInt>(layout)) return is_gpu ? MatrixKind::k_quant : MatrixKind::integer;
  if (std::holds_alternative<GroupInt>(layout) || (is_gpu && !cuda::is_row_major(parts))) return MatrixKind::integer;
  return std::holds_alternative<Fp8>(layout) ? MatrixKind::fp8 : MatrixKind::dense;
}

uint64_t cpu_bytes(std::span<const Weight> parts, int panel_rows) {
  uint64_t bytes = 0;
  for (const Weight& part : parts) {
    for (const Segment& segment : part.segments) {
      bytes += cpu::panel_format(segment, panel_rows).bytes * ceil_div(part.rows, panel_rows);
    }
  }
  return bytes;
}

uint64_t gpu_bytes(std::span<const Weight> parts, int rows, bool gated, bool for_experts, WeightTally& tally) {
  const int cols = parts.front().cols;
  if (cols % cuda::kLaneCols != 0) fail("the GPU kernels cannot take a matrix of {} x {}", rows, cols);
  uint64_t bytes = 0;
  uint64_t scale_bytes = 0;  // A small allocation of their own.
  uint64_t staged = 0;
  if (cuda::is_row_major(parts)) {
    const bool is_fp8 = cuda::sole_layout<Fp8>(parts.front()) != nullptr;
    bytes = (is_fp8 ? 1 : sizeof(uint16_t)) * rows * cols;
    scale_bytes = is_fp8 ? sizeof(float) * rows : 0;
    if (is_fp8 || gated) staged = sizeof(uint16_t) * std::min(rows, cuda::kStagedRows) * cols;
    if (is_fp8) tally.fp8_inputs = std::max(tally.fp8_inputs, cols);
  } else {
    for (const Weight& part : parts) {
      for (const cuda::TiledSegment& segment : cuda::tile_segments(part)) {
        bytes += cuda::tile_bytes(segment, part.rows) + cuda::block_bytes(segment, part.rows);
      }
      bytes += sizeof(int32_t) * (part.input_order.size() + cuda::tile_inputs(part).size());
      if (!part.input_order.empty()) tally.permuted_inputs = std::max(tally.permuted_inputs, cols);
    }
    const double staged_share = std::min(double{cuda::kStagedValues} / rows / cols, 1.0);
    staged = static_cast<uint64_t>(static_cast<double>(bytes) * staged_share);
    tally.panel_bytes =
        std::max(tally.panel_bytes, cuda::expanded_panel_bytes(gated ? rows / 2 : rows, cols, gated, for_experts));
  }
  tally.staging_bytes = std::max(tally.staging_bytes, round_up(staged, cuda::kScratchGrowthBytes));
  if (2 * bytes > kDriverBlockBytes) tally.rounding_bytes += round_up(bytes, kDriverBlockBytes) - bytes;
  return bytes + scale_bytes;
}

// Norms and biases.
uint64_t vector_bytes(const ModelSpec& spec) {
  int64_t values = spec.hidden_size + spec.layer_input_size;
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    for (const VectorTensor& tensor : layer_vectors(spec, layer)) values += tensor.size;
    for (const Module& module : layer_modules(spec, layer)) values += module.has_bias ? module.rows : 0;
    for (const Module& module : expert_modules(spec, layer)) values += module.has_bias ? module.rows : 0;
  }
  return sizeof(float) * values;
}

}  // namespace

WeightTally tally_weights(const ModelSpec& spec, const MatrixFormats& formats, bool is_gpu) {
  WeightTally tally{formats.name, formats.needs_other_checkpoint, vector_bytes(spec)};
  const int panel_rows = is_gpu ? 0 : cpu::choose_instruction_set({}).kernels->panel_rows;
  const auto pack = [&](const std::vector<Module>& modules, bool gated, bool for_experts = false) {
    std::vector<Weight> parts;
    int rows = 0;
    for (const Module& module : modules) {
      parts.push_back(formats.layout(module));
      rows += module.rows;
    }
    const Layout& layout = parts.front().segments.front().layout;
    const bool in_int8 = is_gpu && formats.in_int8 && !std::holds_alternative<Dense>(layout) &&
                         !modules.front().name.starts_with("embed_tokens") && modules.front().name != "lm_head";
    if (in_int8 && !for_experts) tally.int8_inputs = std::max(tally.int8_inputs, parts.front().cols);
    if (in_int8 && cuda::takes_8_bits_anyway(parts)) {
      for (Weight& part : parts) part = {part.rows, part.cols, {{part.cols, Fp8{1, part.cols}}}};
    }
    const uint64_t bytes = is_gpu ? gpu_bytes(parts, rows, gated, for_experts, tally) : cpu_bytes(parts, panel_rows);
    tally.bytes += bytes;
    return MatrixTally{kind_of(parts, is_gpu), 1.0 * rows * parts.front().cols, static_cast<double>(bytes), in_int8};
  };

  tally.head = pack({{"embed_tokens", spec.vocab_size, spec.hidden_size}}, false);
  if (formats.has_own_head) tally.head = pack({{"lm_head", spec.vocab_size, spec.hidden_size}}, false);
  if (!spec.has_head) tally.head = {};
  if (const int size = spec.layer_count() * spec.layer_input_size; size > 0) {
    pack({{"embed_tokens_per_layer", spec.vocab_size, size}}, false);
    tally.layers = pack({layer_input_projection(spec)}, false);
  }
  const int last_caching = spec.encoder ? spec.layer_count() : spec.last_caching_layer();
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    for (const Projection projection : kProjections) {
      const std::vector<Module> modules = projection_modules(spec, layer, projection);
      if (modules.empty()) continue;
      const bool gated = projection == Projection::gate_up && !spec.encoder;
      const MatrixTally packed = pack(modules, gated);
      tally.layers.weights += packed.weights;
      tally.layers.bytes += packed.bytes;
      tally.layers.in_int8 |= packed.in_int8;
      if (projection == (spec.layers[layer].has_experts ? Projection::mixer_input : Projection::gate_up))
        tally.layers.kind = packed.kind;  // The largest matrix speaks for a mixture.
      if (layer > last_caching || (layer == last_caching && projection != Projection::mixer_input))
        tally.weights_after_cache += packed.weights;
    }
    for (const Module& module : expert_modules(spec, layer)) {
      const MatrixTally packed = pack({module}, false, true);
      tally.experts = {packed.kind, tally.experts.weights + packed.weights, tally.experts.bytes + packed.bytes,
                       packed.in_int8};
    }
  }
  return tally;
}

}  // namespace millrace
