#include "backend/cuda/memory_plan.h"

#include <algorithm>

#include "backend/cuda/attention/attention_plan.h"
#include "backend/cuda/attention/page_layout.h"
#include "backend/cuda/quantized/quantized_plan.h"

namespace millrace::cuda {

bool is_row_major(std::span<const Weight> parts) {
  const auto is_dense = [](const Weight& part) { return sole_layout<Dense>(part) != nullptr; };
  const auto is_scaled_by_row = [](const Weight& part) {
    const Fp8* fp8 = sole_layout<Fp8>(part);
    return fp8 != nullptr && fp8->block_cols >= part.cols;
  };
  return std::ranges::all_of(parts, is_dense) || std::ranges::all_of(parts, is_scaled_by_row);
}

bool takes_8_bits_anyway(std::span<const Weight> parts) {
  return std::ranges::all_of(parts, [](const Weight& part) {
    return std::ranges::all_of(part.segments, [](const Segment& segment) {
      const auto* group = std::get_if<GroupInt>(&segment.layout);
      return group != nullptr ? group->bits == 8 : !std::holds_alternative<SuperInt>(segment.layout);
    });
  });
}

std::optional<DType> row_major_dtype(const Target& target, DType dtype, std::span<const Weight> parts,
                                     const PackOptions& options) {
  const bool is_fp8 = is_row_major(parts) && (options.quantize_fp8 || sole_layout<Fp8>(parts[0]) != nullptr);
  if (is_fp8 && (target.kernels != Kernels::sm80 || !options.in_int8)) return DType::fp8;
  if (options.in_int8 && takes_8_bits_anyway(parts)) return DType::int8;
  return is_row_major(parts) ? std::optional(dtype) : std::nullopt;
}

size_t narrowed_bytes(int rows, int inputs) { return static_cast<size_t>(rows) * inputs + rows * sizeof(float); }

size_t expanded_panel_bytes(int outputs, int inputs, bool gated, bool for_experts) {
  return aligned_bytes(sizeof(uint16_t) * (for_experts ? outputs : panel_outputs(outputs, inputs, gated)) *
                       (gated ? 2 : 1) * inputs);
}

AttentionScratch attention_scratch(const AttentionSpec& spec, DType dtype, int rows, int partials, int widened_pages) {
  const size_t row_bytes = dtype_size(dtype) * spec.heads * spec.head_dim;
  AttentionScratch layout{};
  layout.partials = aligned_bytes(rows * row_bytes);
  layout.partial_logs = layout.partials + aligned_bytes(partials * row_bytes);
  layout.widened = layout.partial_logs + aligned_bytes(sizeof(float) * partials * spec.heads);
  layout.end = layout.widened + widened_pages * PageLayout{spec.kv_heads, spec.head_dim, dtype}.bytes();
  return layout;
}

size_t delta_scratch(const DeltaSpec& spec, int rows) { return sizeof(uint16_t) * rows * spec.channels(); }

size_t usual_mixer_scratch(const Target& target, const Mixers& mixers, DType dtype, const BatchLimits& limits) {
  size_t bytes = delta_scratch(mixers.delta, limits.tokens);
  for (const AttentionSpec& spec : mixers.attention) {
    const int widened_pages = AttentionPlanner(target, spec, limits).most_widened_pages();
    bytes = std::max(bytes, attention_scratch(spec, dtype, limits.tokens, limits.sequences + 2048, widened_pages).end);
  }
  return bytes;
}

size_t rope_turn_bytes(const AttentionSpec& spec, int rows) {
  return sizeof(float) * rows * (2 * spec.rope_pairs() + 1);
}

}  // namespace millrace::cuda
