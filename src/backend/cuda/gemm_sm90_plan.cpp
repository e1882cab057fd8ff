#include "backend/cuda/gemm_sm90_plan.h"

#include <array>
#include <bit>
#include <limits>

#include "backend/cuda/tune.h"
#include "base/arithmetic.h"

namespace millrace::cuda {
namespace {

TiledPlan plan_tiled(const Target& target, const GemmShape& shape) {
  // The time of one tile, relatively. Narrow tiles wait for L2 and shared memory more than for the tensor cores.
  struct Width {
    int cols;
    int cost;
  };
  constexpr std::array<Width, 3> kWidths = {{{256, 100}, {128, 58}, {64, 40}}};
  constexpr int kBandBytes = 16 << 20;

  TiledPlan best;
  int best_cost = std::numeric_limits<int>::max();
  for (const Width& width : kWidths) {
    if (shape.gated && width.cols < 128) continue;  // Results are stored 64 columns at a time.
    if (tune("T_COLS", width.cols) != width.cols) continue;
    TiledPlan plan = {
        .tile_cols = width.cols,
        .row_tiles = ceil_div(shape.rows, kTileRows),
        .col_tiles = ceil_div(shape.outputs, width.cols),
        .band = tune("T_BAND", std::max(tune("T_BANDMB", 16) * (kBandBytes / 16) / (2 * kTileRows * shape.row_bytes),
                                        tune("T_BANDMIN", 8)))};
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
  // Half of an SM's shared memory, so that the next multiply can fetch its first weights while this one ends.
  const int kBytesForEachSm = tune("T_SMEM", 108) * 1024;
  StreamedPlan plan = {.tokens = static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(shape.rows, 8))))};
  const int tiles = ceil_div(shape.outputs, kTileRows);
  const int steps = ceil_div(shape.row_bytes, kStepBytes);
  const int most_blocks = target.sm_count;
  while (plan.splits < tune("T_SPLIT", 8) && 2 * plan.splits * tiles <= most_blocks && 4 * plan.splits <= steps)
    plan.splits *= 2;
  const int blocks_for_each_sm = ceil_div(plan.splits * tiles, target.sm_count);
  plan.stages =
      std::clamp((blocks_for_each_sm > 1 ? tune("T_SMEM2", 108) * 1024 : kBytesForEachSm) / plan.stage_bytes(), 3, 12);
  return plan;
}

}  // namespace

std::variant<TiledPlan, StreamedPlan> plan_gemm_sm90(const Target& target, const GemmShape& shape) {
  // Tiles of every width sum along K in the same order; split sums do not.
  const int most_streamed_rows = tune("T_STREAM", 64);
  if (target.deterministic || shape.rows > most_streamed_rows) return plan_tiled(target, shape);
  return plan_streamed(target, shape);
}

}  // namespace millrace::cuda
