#include "backend/cuda/gemm/gemm_sm90_plan.h"

#include <gtest/gtest.h>

#include <vector>

namespace millrace::cuda {
namespace {

std::vector<GemmShape> gemm_shapes() {
  std::vector<GemmShape> shapes;
  for (const int rows : {1, 9, 33, 64, 65, 128, 129, 700, 1408, 8448}) {
    for (const int outputs : {192, 1003, 4096, 28672, 128256}) {
      for (const int row_bytes : {64, 576, 4096, 28672}) shapes.push_back({rows, outputs, row_bytes, outputs == 28672});
    }
  }
  return shapes;
}

void expect_every_tile_once(const TiledPlan& plan) {
  std::vector<int> visits(static_cast<size_t>(plan.row_tiles) * plan.col_tiles);
  for (int pair = 0; pair < plan.pairs(); ++pair) {
    const TiledPlan::Tile tiles[] = {plan.tile(pair, 0), plan.tile(pair, 1)};
    ASSERT_EQ(tiles[0].shares_weights, tiles[1].shares_weights);
    ASSERT_TRUE(tiles[0].shares_weights ? tiles[0].col == tiles[1].col : tiles[0].row == tiles[1].row);
    for (const TiledPlan::Tile& tile : tiles) {
      ASSERT_LT(tile.row, plan.row_tiles);
      if (tile.col < plan.col_tiles) ++visits[tile.row * plan.col_tiles + tile.col];
    }
  }
  EXPECT_EQ(std::ranges::count(visits, 1), std::ssize(visits));
}

TEST(GemmSm90Plan, TilesCoverTheResultOnce) {
  for (const GemmShape& shape : gemm_shapes()) {
    // Deterministic plans never split a sum, whatever the number of rows.
    const auto plan = std::get<TiledPlan>(plan_gemm_sm90({.deterministic = true}, shape));
    EXPECT_GE(plan.row_tiles * kTileRows, shape.rows);
    EXPECT_GE(plan.col_tiles * plan.tile_cols, shape.outputs);
    EXPECT_TRUE(plan.blocks % 2 == 0 && plan.blocks <= Target{}.sm_count);
    EXPECT_TRUE(!shape.gated || plan.tile_cols % 128 == 0);
    expect_every_tile_once(plan);
  }
}

TEST(GemmSm90Plan, FewRowsStreamWithinSharedMemory) {
  for (const GemmShape& shape : gemm_shapes()) {
    if (shape.rows > 64) continue;
    const auto plan = std::get<StreamedPlan>(plan_gemm_sm90({}, shape));
    EXPECT_GE(plan.tokens, shape.rows);
    EXPECT_LE((plan.splits - 1) * kStepBytes, shape.row_bytes - 1) << "a block would have no step";
    EXPECT_LE(plan.stages * plan.stage_bytes(), 112 * 1024) << "two blocks must fit an SM";
    EXPECT_GE(plan.stages * plan.stage_bytes(), plan.tokens * (kTileRows + 4) * 4) << "the sums reuse the ring";
  }
}

TEST(GemmSm90Plan, TileWidthFollowsTheWaves) {
  const auto width = [](int rows) { return std::get<TiledPlan>(plan_gemm_sm90({}, {rows, 4096, 4096})).tile_cols; };
  EXPECT_EQ(width(256), 64);
  EXPECT_EQ(width(512), 128);
  EXPECT_EQ(width(768), 192);
  EXPECT_EQ(width(8448), 256);
}

TEST(GemmSm90Plan, ATileThatWritesFp8HoldsOneRun) {
  for (const int outputs : {576, 3072, 28672}) {
    const GemmShape shape = {kFewestRowsToFp8, outputs, 4096, /*gated=*/true, /*by_expert=*/false, /*to_fp8=*/true};
    EXPECT_EQ(std::get<TiledPlan>(plan_gemm_sm90({}, shape)).tile_cols, 2 * kFp8RunCols);
  }
}

}  // namespace
}  // namespace millrace::cuda
