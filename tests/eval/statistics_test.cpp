// The expected figures are SciPy's (binomtest, ttest_1samp) unless a test derives its own.
#include "eval/statistics.h"

#include <gtest/gtest.h>

#include <random>

namespace millrace::eval {
namespace {

TEST(Statistics, WilsonsIntervalIsNotEmptyAtTheEnds) {
  std::vector<double> verdicts(164, 0);
  EXPECT_EQ(estimate_share(verdicts).low, 0);
  EXPECT_NEAR(estimate_share(verdicts).high, 0.0228874, 1e-6);
  std::fill_n(verdicts.begin(), 50, 1);
  EXPECT_NEAR(estimate_share(verdicts).low, 0.2395555, 1e-6);
  EXPECT_NEAR(estimate_share(verdicts).high, 0.3791323, 1e-6);
}

TEST(Statistics, McNemarsTestIsExact) {
  EXPECT_NEAR(compare_verdicts(14042, 310, 262).p_value, 0.0492998, 1e-6);
  EXPECT_EQ(compare_verdicts(100, 0, 0).p_value, 1);
  EXPECT_LT(compare_verdicts(100, 0, 0).estimate.low, 0);
  EXPECT_DOUBLE_EQ(compare_verdicts(100, 2, 9).estimate.value, 0.07);
}

TEST(Statistics, StudentsTest) {
  const Difference difference = compare_amounts(in_batches(std::vector{1.5, -0.5, 2.0, 0.0, 3.0, 1.0}));
  EXPECT_NEAR(difference.p_value, 0.0777521, 1e-6);
  EXPECT_NEAR(difference.estimate.low, -0.1881489, 1e-6);
  EXPECT_EQ(compare_amounts(in_batches(std::vector{0.0, 0.0})).p_value, 1);
  EXPECT_EQ(compare_amounts(in_batches(std::vector{1.0, 1.0})).p_value, 0.5);
  EXPECT_TRUE(std::isnan(compare_amounts(in_batches(std::vector{1.0})).p_value));
}

TEST(Statistics, IntervalsCoverTheTruthNineteenTimesInTwenty) {
  constexpr int kRounds = 400;
  std::mt19937 random(1);
  std::normal_distribution<double> noise;
  std::discrete_distribution<int> gain({0.03, 0.9, 0.07});
  int means = 0;
  int gains = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::vector<double> series(1000);  // Neighbours are alike, as a text's losses are.
    for (size_t i = 1; i < series.size(); ++i) series[i] = 0.7 * series[i - 1] + noise(random);
    const Estimate mean = estimate_mean(in_batches(series));
    means += mean.low < 0 && mean.high > 0 ? 1 : 0;

    int counts[3] = {};
    for (int item = 0; item < 300; ++item) ++counts[gain(random)];
    const Estimate difference = compare_verdicts(300, counts[0], counts[2]).estimate;
    gains += difference.low < 0.04 && difference.high > 0.04 ? 1 : 0;
  }
  const double three_deviations = 3 * std::sqrt(kRounds * 0.95 * 0.05);
  EXPECT_NEAR(means, 0.95 * kRounds, three_deviations);
  EXPECT_NEAR(gains, 0.95 * kRounds, three_deviations);
}

TEST(Statistics, PassAtKIsOneLessARatioOfBinomials) {
  EXPECT_DOUBLE_EQ(pass_at_k(10, 3, 1), 0.3);
  EXPECT_DOUBLE_EQ(pass_at_k(10, 3, 5), 1 - 21.0 / 252);
  EXPECT_EQ(pass_at_k(10, 3, 8), 1);
  EXPECT_EQ(pass_at_k(10, 0, 10), 0);
}

}  // namespace
}  // namespace millrace::eval
