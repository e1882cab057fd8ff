#include "backend/cuda/gemm/gemm_sm90_plan.h"

#include <array>
#include <bit>
#include <limits>

#include "base/arithmetic.h"

namespace millrace::cuda {
namespace {

TiledPlan plan_tiled(const Target& target, const GemmShape& shape) {
  // The time of one tile, relatively. Narrow tiles wait for L2 and shared memory more than for the tensor cores.
  struct Width {
    int cols;
    int cost;
  };
  constexpr std::array<Width, 4> kWidths = {{{256, 100}, {192, 80}, {128, 58}, {64, 40}}};
  constexpr int kBandBytes = 16 << 20;

  TiledPlan best;
  int best_cost = std::numeric_limits<int>::max();
  for (const Width& width : kWidths) {
    if ((shape.gated || shape.by_expert) && width.cols % 128 != 0)
      continue;  // Results are stored 64 columns at a time.
    if (shape.to_fp8 && width.cols != 2 * kFp8RunCols) continue;
    TiledPlan plan = {.tile_cols = width.cols,
                      .row_tiles = ceil_div(shape.rows, kTileRows),
                      .col_tiles = ceil_div(shape.outputs, width.cols),
                      .band = shape.by_expert ? 0 : std::max(kBandBytes / (2 * kTileRows * shape.row_bytes), 8)};
    plan.blocks = 2 * std::min(plan.pairs(), target.sm_count / 2);
    const int cost = ceil_div(2 * plan.pairs(), plan.blocks) * width.cost;
    if (cost < best_cost) {
      best = plan;
      best_cost = cost;
    }
  }
  return best;
}

StreamedPlan plan_streamed(const Target& target, const GemmShape& shape) {
  StreamedPlan plan = {.tokens = static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(shape.rows, 8))))};
  const int tiles = ceil_div(shape.outputs, kTileRows);
  const int steps = ceil_div(shape.row_bytes, kStepBytes);
  while (plan.splits < 8 && 2 * plan.splits * tiles <= target.sm_count && 4 * plan.splits <= steps) {
    plan.splits *= 2;
  }
  // A ring takes half of an SM's shared memory. For the fewest rows, whose time goes to the gaps between kernels, two
  // blocks on one SM share that half, so that the next multiply can always fetch weights while this one ends.
  const bool shares_half = plan.tokens == 8 && tiles > target.sm_count;
  plan.stages = (shares_half ? 54 : 108) * 1024 / plan.stage_bytes();
  return plan;
}

}  // namespace

std::variant<TiledPlan, StreamedPlan> plan_gemm_sm90(const Target& target, const GemmShape& shape) {
  // Tiles of every width sum along K in the same order; split sums do not.
  if (target.deterministic || shape.by_expert || shape.rows > kMostStreamedRows) return plan_tiled(target, shape);
  return plan_streamed(target, shape);
}

}  // namespace millrace::cuda
