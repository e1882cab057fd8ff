// A short pass over every fuzz target, with the same inputs each time. scripts/fuzz is the long one.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "fuzz/mutator.h"
#include "fuzz/target.h"

namespace millrace::fuzz {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr int kSlowdown = 3;
#else
constexpr int kSlowdown = 1;
#endif

class SeededPass : public ::testing::TestWithParam<size_t> {
 protected:
  const Target& target = targets()[GetParam()];
  const std::vector<std::string> seeds = target.seeds();
};

// A seed that is refused would leave the code behind the refusal unfuzzed.
TEST_P(SeededPass, AcceptsItsSeeds) {
  for (const std::string& seed : seeds) EXPECT_NO_THROW(target.run(seed)) << seed;
}

TEST_P(SeededPass, AcceptsOrRefusesTheirMutants) {
  const Mutator mutator(seeds, {});
  Dice dice(0);
  for (int run = 0; run < target.seeded_runs / kSlowdown; ++run) {
    const std::string input = mutator.mutate(dice.pick(seeds), dice);
    ASSERT_NO_THROW(succeeds([&] { target.run(input); })) << fmt::format("{:?}", input);
  }
}

INSTANTIATE_TEST_SUITE_P(Fuzz, SeededPass, ::testing::Range<size_t>(0, targets().size()),
                         [](const auto& instance) { return targets()[instance.param].name; });

}  // namespace
}  // namespace millrace::fuzz
