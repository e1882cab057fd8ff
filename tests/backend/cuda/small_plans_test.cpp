// The plans for sampling, adapters and the mma.sync multiply.
#include <gtest/gtest.h>

#include <cstring>
#include <set>

#include "backend/cuda/gemm/mma_plan.h"
#include "backend/cuda/lora/lora_plan.h"
#include "backend/cuda/output/sampling_plan.h"

namespace millrace::cuda {
namespace {

template <typename T>
T read_from_plan(const std::vector<std::byte>& bytes, size_t at) {
  T value;
  std::memcpy(static_cast<void*>(&value), &bytes.at(at), sizeof(T));
  return value;
}

TEST(SamplingPlan, PutsFilteredDrawsLastAndMergesEdits) {
  const std::vector<TokenCount> history = {{7, 2}, {3, 0}};
  const std::vector<LogitBias> biases = {{9, 1}, {7, -4}};
  const std::vector<SampleRow> rows = {
      {.row = 5, .temperature = 1, .top_k = 3},
      {.row = 6, .top_k = 3, .presence_penalty = 1, .history = history, .biases = biases},
      {.row = 7, .temperature = 1, .top_k = 100, .history = history}};
  const SamplingPlan plan = plan_sampling(rows, 100, 132);
  EXPECT_EQ(plan.plain, 2);
  EXPECT_EQ(plan.filtered, 1);
  EXPECT_EQ(read_from_plan<Draw>(plan.bytes, 2 * sizeof(Draw)).out, 0);
  EXPECT_EQ(read_from_plan<Draw>(plan.bytes, sizeof(Draw)).edit_count, 0) << "a history without penalties";

  const auto edited = read_from_plan<Draw>(plan.bytes, 0);
  ASSERT_EQ(edited.edit_count, 3);
  const auto both = read_from_plan<LogitEdit>(plan.bytes, edited.edits_at);
  EXPECT_EQ(both.token, 7);
  EXPECT_EQ(both.bias, -4);
  EXPECT_EQ(both.generated, 2);
}

TEST(SamplingPlan, SplitsRowsOnlyWhenTheyAreFew) {
  EXPECT_EQ(plan_sampling(std::vector<SampleRow>(1), 128256, 132).chunk, kDrawStep);
  EXPECT_GE(plan_sampling(std::vector<SampleRow>(2048), 128256, 132).chunk, 128256);
}

TEST(LoraPlan, StacksAndPadsEachAdaptersMatrices) {
  const auto matrix = [](int adapter, int first_output, int rank) {
    return LoraMatrix{
        adapter, first_output, 2, rank, std::vector<float>(rank * 32L, 1), std::vector<float>(rank * 2L, 2)};
  };
  const LoraPlan plan = plan_lora(std::vector{matrix(2, 0, 3), matrix(0, 0, 16), matrix(2, 8, 17)});
  ASSERT_EQ(plan.adapters.size(), 3);
  EXPECT_EQ(plan.adapters[1].rank, 0);
  EXPECT_EQ(plan.max_rank, 48);
  const LoraTarget& last = plan.targets.at(plan.adapters[2].first_target + 1);
  EXPECT_EQ(last.first_rank, 16);
  EXPECT_EQ(plan.values.at(plan.adapters[2].a_at + 3UL * 32), 0);
  EXPECT_EQ(plan.values.at(plan.adapters[2].a_at + 16UL * 32), 1);
  EXPECT_EQ(plan.values.at(last.b_at + 17), 0);
  EXPECT_EQ(plan.values.at(last.b_at + 32), 2);
}

TEST(MmaPlan, GrowsTheTileWithTheBatch) {
  EXPECT_EQ(choose_mma_tile({}, 1, 28672, false), 0);
  EXPECT_EQ(choose_mma_tile({}, 256, 4096, false), 1);
  EXPECT_EQ(choose_mma_tile({}, 8192, 4096, false), 2);
}

TEST(MmaPlan, SwizzlesWithoutBankConflicts) {
  for (const unsigned row_bytes : {64U, 128U, 256U, 512U}) {
    for (unsigned chunk = 0; chunk < row_bytes / 16; ++chunk) {
      std::set<unsigned> by_ldmatrix;
      std::set<unsigned> by_pairs;
      for (unsigned i = 0; i < 8; ++i) {
        by_ldmatrix.insert(swizzled_offset(row_bytes, false, 8 + i, chunk) % 128);
        by_pairs.insert(swizzled_offset(row_bytes, true, 4 + i / 2, chunk ^ (i % 2)) % 128);
      }
      EXPECT_EQ(by_ldmatrix.size(), 8);
      EXPECT_TRUE(row_bytes == 64 || by_pairs.size() == 8);
    }
  }
}

}  // namespace
}  // namespace millrace::cuda
