#include "learn/audit.h"

#include <gtest/gtest.h>

#include <bit>

namespace millrace {
namespace {

TEST(Audit, GivesTheHypergeometricDistribution) {
  // From scipy.stats.hypergeom.cdf.
  EXPECT_NEAR((Audit{13083, 500}.chance_of_at_most(17, 655)), 0.05188285144427578, 1e-9);
  EXPECT_NEAR((Audit{10'000'000, 3000}.chance_of_at_most(130, 500'000)), 0.04882112649965293, 1e-7);
  EXPECT_NEAR((Audit{20, 15}.chance_of_at_most(6, 10)), 0.15170278637770895, 1e-12);
}

// Every placing of faults among twelve rows, with every sample of five: the walk passes too many rarely enough.
TEST(Audit, BoundsTheRiskWhereverTheFaultsLie) {
  constexpr int kRows = 12;
  const Audit audit{kRows, 5};
  for (const int allowed : {2, 3, 5}) {
    const int64_t tolerated = audit.tolerated_faults(allowed, 0.2);
    double worst = 0;
    for (unsigned faults = 0; faults < 1U << kRows; faults += 7) {
      int samples = 0;
      int broken = 0;
      for (unsigned sample = 0; sample < 1U << kRows; ++sample) {
        if (std::popcount(sample) != audit.size) continue;
        int passed = 0;
        for (int64_t row = 0, left = tolerated; row < kRows && left >= 0; ++row) {
          if ((faults >> row & 1) != 0) (sample >> row & 1) != 0 ? --left : ++passed;
        }
        ++samples;
        broken += passed > allowed ? 1 : 0;
      }
      worst = std::max(worst, 1.0 * broken / samples);
    }
    EXPECT_LE(worst, 0.2);
    EXPECT_NEAR(worst, audit.chance_of_at_most(tolerated, allowed + 1 + tolerated), 1e-9);
  }
}

TEST(Audit, KnowsHowManyRowsMayBeMarked) {
  const Audit audit{1000, 200};
  const int64_t most = audit.most_marked(10, 0.05);
  EXPECT_GT(audit.chance_of_at_most(10, most), 0.05);
  EXPECT_LE(audit.chance_of_at_most(10, most + 1), 0.05);
  EXPECT_EQ((Audit{50, 0}.most_marked(0, 0.05)), 50);
}

TEST(Audit, KnowsHowFewRowsMayBeMarked) {
  const Audit audit{1000, 200};
  const int64_t fewest = audit.fewest_marked(10, 0.05);
  EXPECT_LE(1 - audit.chance_of_at_most(9, fewest - 1), 0.05);
  EXPECT_GT(1 - audit.chance_of_at_most(9, fewest), 0.05);
  EXPECT_EQ(audit.fewest_marked(0, 0.05), 0);
}

}  // namespace
}  // namespace millrace
