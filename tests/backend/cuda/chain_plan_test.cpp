#include "backend/cuda/chain/chain_plan.h"

#include <gtest/gtest.h>

#include <array>
#include <vector>

namespace millrace::cuda {
namespace {

constexpr int kBoxStageBytes = 16384;

class ChainPlanTest : public ::testing::Test {
 protected:
  Tensor region(int index, int rows, int cols) { return {&regions_.at(index), DType::bf16, rows, cols}; }

  AddNorm norm(int rows, int cols) {
    return {.residual = region(0, rows, cols), .weight = regions_.data(), .out = region(1, rows, cols)};
  }

  // From the attention's output to the next layer's queries.
  std::vector<Link> layer(int rows, int hidden, int inner) {
    const Link normed = {norm(rows, hidden), {.in = region(1, rows, hidden)}};
    return {{.linear = {.in = region(1, rows, hidden)}}, normed, {.linear = {.in = region(2, rows, inner)}}, normed};
  }

  std::vector<ChainedShape> shapes = {{false, 128, kBoxStageBytes},
                                      {false, 896, kBoxStageBytes},
                                      {false, 128, kBoxStageBytes},
                                      {false, 192, kBoxStageBytes}};

 private:
  std::array<float, 3> regions_ = {};
};

TEST_F(ChainPlanTest, ALayerFitsSharedMemory) {
  const ChainPlan plan = plan_chain({}, layer(1, 4096, 14336), shapes).value_or(ChainPlan{});
  EXPECT_GE(plan.input_bytes, 2 * 14336);
  EXPECT_LE(plan.stages * plan.stage_bytes + plan.input_bytes, 216 * 1024);
  EXPECT_GE(plan.in_flight_before_chain, 1);
  EXPECT_TRUE(plan.in_flight_before_link < plan.stages_in_flight && plan.stages_in_flight <= plan.stages);
  EXPECT_GE(plan_chain({}, layer(1, 4096, 4096), shapes).value_or(ChainPlan{}).input_bytes, (2 + 4) * 4096)
      << "the norm's weights lie behind the row";
}

TEST_F(ChainPlanTest, EachLinkStartsWhereTheLastOneEnded) {
  const ChainPlan plan = plan_chain({}, layer(1, 4096, 14336), shapes).value_or(ChainPlan{});
  EXPECT_EQ(std::vector(plan.first_block, plan.first_block + 4), (std::vector{0, 128, 100, 96}));
}

TEST_F(ChainPlanTest, RefusesWhatTheKernelCannotRun) {
  const std::vector<Link> links = layer(1, 4096, 14336);
  EXPECT_FALSE(plan_chain({.kernels = Kernels::sm89}, links, shapes));
  EXPECT_FALSE(plan_chain({.deterministic = true}, links, shapes));
  EXPECT_FALSE(plan_chain({}, layer(2, 512, 512), shapes));
  EXPECT_FALSE(plan_chain({}, layer(1, 8192, 65536), shapes)) << "the inputs leave no room for a ring";
  EXPECT_FALSE(plan_chain({}, std::vector(kMostLinks + 1, links[0]), std::vector(kMostLinks + 1, shapes[0])));
  shapes[2].is_tiled = true;
  EXPECT_FALSE(plan_chain({}, links, shapes));
  for (ChainedShape& shape : shapes) shape.is_tiled = true;
  EXPECT_TRUE(plan_chain({}, links, shapes));
}

TEST_F(ChainPlanTest, NoBlockWritesWhatAnotherStillNorms) {
  const AddNorm plain = norm(1, 64);
  EXPECT_TRUE(can_chain(Target{}, plain));
  EXPECT_TRUE(can_chain(plain, {.in = plain.out, .out = region(2, 1, 64)}));
  EXPECT_FALSE(can_chain(plain, {.in = plain.out, .out = plain.residual}));
  EXPECT_FALSE(can_chain(plain, {.in = region(2, 1, 64), .out = plain.out}));

  AddNorm changing = plain;
  changing.delta = region(2, 1, 64);
  EXPECT_FALSE(can_chain(Target{}, changing));
  changing = plain;
  changing.out = plain.residual;
  EXPECT_FALSE(can_chain(Target{}, changing));
}

}  // namespace
}  // namespace millrace::cuda
