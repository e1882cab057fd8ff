// The sizes of what the CUDA back end allocates. `millrace plan` adds up the same figures without a card.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <variant>

#include "backend/backend.h"
#include "backend/cuda/device/target.h"
#include "base/arithmetic.h"
#include "weights/weight.h"

namespace millrace::cuda {

// More than this in use on a fresh context belongs to other processes.
inline constexpr size_t kLargestContextBytes = size_t{768} << 20;

inline constexpr size_t kScratchGrowthBytes = size_t{8} << 20;

// The scratch that multiplies need is noted for steps of a multiple of this many rows.
inline constexpr int kScratchRowStep = 1024;

// Packing stages a row-major matrix this many rows at a time, and a tiled one about this many values at a time.
inline constexpr int kStagedRows = 4096;
inline constexpr int kStagedValues = 32 << 20;

// Allocations, and the arrays that share one, start at multiples of 256 bytes.
constexpr size_t aligned_bytes(size_t bytes) { return round_up<size_t>(bytes, 256); }

// Null unless the whole of `weight` has this layout, in its natural column order.
template <typename Kind>
const Kind* sole_layout(const Weight& weight) {
  if (weight.segments.size() != 1 || !weight.input_order.empty()) return nullptr;
  return std::get_if<Kind>(&weight.segments[0].layout);
}

// Whether the parts stack into one row-major Matrix: all dense, or all FP8 with scales by channel or tensor.
bool is_row_major(std::span<const Weight> parts);

// Whether every code has 8 bits or more, so that holding the parts in int8 costs no memory.
bool takes_8_bits_anyway(std::span<const Weight> parts);

// The type of the row-major Matrix that holds the parts, whose usual type is `dtype`. None if they are held as tiles.
std::optional<DType> row_major_dtype(const Target& target, DType dtype, std::span<const Weight> parts,
                                     const PackOptions& options);

// Scratch for a multiply: its inputs in 8 bits with their scales, or a panel of a tiled weight in 16 bits.
size_t narrowed_bytes(int rows, int inputs);
size_t expanded_panel_bytes(int outputs, int inputs, bool gated, bool for_experts);

// Offsets into Device::scratch. `dtype` is the activations'.
struct AttentionScratch {
  size_t partials, partial_logs, widened, end;
};
AttentionScratch attention_scratch(const AttentionSpec& spec, DType dtype, int rows, int partials, int widened_pages);

size_t delta_scratch(const DeltaSpec& spec, int rows);

// What the mixers ask of Device::scratch in all but rare steps.
size_t usual_mixer_scratch(const Target& target, const Mixers& mixers, DType dtype, const BatchLimits& limits);

// A step's cosines, sines and factors for queries.
size_t rope_turn_bytes(const AttentionSpec& spec, int rows);

}  // namespace millrace::cuda
