// Admission and step sizes, in a simulation of Mistral 7B in FP8 on an H100.
// The output head and prefill attention are left out, so this judges the policy and predicts no throughput.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <iostream>
#include <random>

#include "scheduler/scheduler.h"

namespace millrace::testing {
namespace {

constexpr double kSecondsPerRow = 11.5e-6;
constexpr double kShortestStep = 2.4e-3;
constexpr double kSecondsPerCachedToken = 65'536 / 2.85e12;

struct Job {
  int requests = 0;
  int input = 0;
  int max_tokens = 0;
  std::function<int()> output;
};

struct Outcome {
  double seconds = 0;
  double ideal_seconds = 0;  // If no step were too small and nothing computed twice.
  int64_t output_tokens = 0;
  int64_t preemptions = 0;
  int steps = 0;
  double tiled_share = 0;      // Of the rows, those in steps of whole tiles.
  double efficient_share = 0;  // And those in steps of efficient size.
};

SchedulerConfig h100(int cached_tokens) {
  return {.pages = cached_tokens / kTokensPerPage,
          .step_tokens = 8448,
          .step_sequences = 4224,
          .prefix_caching = false,
          .plan_ahead = true,
          .tile_rows = 256,
          .efficient_rows = 1024};
}

Outcome simulate(const SchedulerConfig& config, const Job& job) {
  Outcome outcome;
  Scheduler scheduler(config);
  std::vector<int> last_context;
  for (int i = 0; i < job.requests; ++i) {
    const int output = job.output ? job.output() : job.max_tokens;
    scheduler.add({std::vector<Token>(job.input), job.input - 1, job.input + job.max_tokens - 1});
    last_context.push_back(job.input + output - 1);
    outcome.output_tokens += output;
    outcome.ideal_seconds +=
        last_context.back() * kSecondsPerRow + (output - 1) * (job.input + output / 2.0) * kSecondsPerCachedToken;
  }
  double all_rows = 0;
  for (const StepPlan* plan = &scheduler.next(); !plan->entries.empty(); plan = &scheduler.next()) {
    const int rows = static_cast<int>(plan->tokens.size());
    ++outcome.steps;
    all_rows += rows;
    outcome.tiled_share += rows % config.tile_rows == 0 ? rows : 0;
    outcome.efficient_share += rows >= config.efficient_rows ? rows : 0;
    outcome.seconds += std::max(kShortestStep, rows * kSecondsPerRow);
    for (const StepPlan::Entry& entry : plan->entries) {
      if (entry.context > job.input) outcome.seconds += entry.context * kSecondsPerCachedToken;
      if (entry.outputs == 0) continue;
      const Token token = 0;
      if (entry.context == last_context[entry.id]) {
        scheduler.remove(entry.id);
      } else {
        scheduler.append(entry.id, {&token, 1});
      }
    }
  }
  outcome.tiled_share /= all_rows;
  outcome.efficient_share /= all_rows;
  outcome.preemptions = scheduler.stats().preemptions;
  std::cout << job.requests << " x " << job.input << "/" << job.max_tokens << ": "
            << static_cast<int>(static_cast<double>(outcome.output_tokens) / outcome.seconds) << " tokens/s, "
            << outcome.ideal_seconds / outcome.seconds << " of the ideal; " << outcome.steps << " steps, "
            << outcome.preemptions << " preemptions; rows in tiled steps " << outcome.tiled_share
            << ", in efficient steps " << outcome.efficient_share << "\n";
  return outcome;
}

TEST(SchedulerPolicy, FixedLengthsRunInLargeStepsWithoutPreemption) {
  for (const Job& job : {Job{8000, 128, 128, {}}, Job{1500, 2048, 128, {}}, Job{2000, 1000, 1000, {}}}) {
    const Outcome outcome = simulate(h100(1'000'000), job);
    EXPECT_EQ(outcome.preemptions, 0);
    EXPECT_GT(outcome.ideal_seconds / outcome.seconds, 0.98);
    EXPECT_GT(outcome.efficient_share, 0.85);
    EXPECT_GT(outcome.tiled_share, 0.7);
  }
}

TEST(SchedulerPolicy, LearnsThatRowsStopLongBeforeTheirLimit) {
  std::mt19937 random(1);
  const std::function<int()> spread = [&] { return 20 + static_cast<int>(random() % 200); };
  const std::function<int()> alike = [] { return 120; };
  const std::function<int()> long_tail = [&] { return random() % 20 == 0 ? 1000 : 60; };
  for (const auto& output : {spread, alike, long_tail}) {
    // Reserving the limit would let only 45 rows run at once.
    const Outcome outcome = simulate(h100(200'000), {3000, 300, 4096, output});
    EXPECT_LT(outcome.preemptions, 60);
    EXPECT_GT(outcome.ideal_seconds / outcome.seconds, 0.85);
  }
}

}  // namespace
}  // namespace millrace::testing
