// The promises of a cascade, on made-up jobs. MILLRACE_SIMULATIONS says how many of each kind.
#include "learn/cascade.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <tuple>

#include "base/arithmetic.h"
#include "base/error.h"

namespace millrace {
namespace {

enum class Kind { easy, hard, noise, sorted, drifting, rare, misleading };

// Three labels, each a cloud of points around its own axis.
class MadeUpJob final : public CascadeRows {
 public:
  MadeUpJob(Kind kind, uint64_t seed, int rows = 1500) : seed_(seed), truth_(rows) {
    known.assign(rows, kNotAskedYet);
    is_read.assign(rows, false);
    for (int row = 0; row < rows; ++row) {
      const double progress = 1.0 * row / rows;
      int label = static_cast<int>(3 * (kind == Kind::sorted ? progress : uniform()));
      if (kind == Kind::rare) label = uniform() < 0.04 ? 2 : uniform() < 0.5 ? 1 : 0;
      std::vector<float> point(4);
      for (float& value : point) value = static_cast<float>(2 * (uniform() + uniform() + uniform()) - 3);
      const double distance = kind == Kind::noise                              ? 0
                              : kind == Kind::hard                             ? 1.8
                              : kind == Kind::easy || kind == Kind::misleading ? 4
                                                                               : 2.8;
      const double turned = kind == Kind::drifting ? 0.6 * progress : 0;
      point[label] += static_cast<float>(distance * (1 - turned));
      point[(label + 1) % 3] += static_cast<float>(distance * turned);
      // Just too many of the rows that look surest have another label.
      truth_[row] = kind == Kind::misleading && uniform() < 0.07 ? (label + 1) % 3 : label;
      points_.add(point);
    }
  }

  std::vector<uint32_t> run_proxy(std::vector<uint32_t> rows) override {
    for (const uint32_t row : rows) is_read[row] = true;
    std::erase_if(rows, [&](uint32_t row) { return row < unreadable_rows; });
    return rows;
  }

  CascadeCosts costs(std::span<const uint32_t> /*rows*/) const override { return prices; }

  FeatureRows features(std::span<const uint32_t> rows) const override {
    FeatureRows chosen;
    for (const uint32_t row : rows) {
      EXPECT_TRUE(is_read[row] && row >= unreadable_rows);
      chosen.add(points_[row]);
    }
    return chosen;
  }

  std::vector<int> ask(std::span<const uint32_t> rows) override {
    std::vector<int> labels;
    for (const uint32_t row : rows) labels.push_back(truth_[row]);
    return labels;
  }

  // The share of the rows, or of those of one label, that end with the large model's label.
  double kept(const CascadeResult& result, std::optional<int> label = {}) const {
    double all = 0;
    double same = 0;
    for (size_t row = 0; row < truth_.size(); ++row) {
      if (label && truth_[row] != label) continue;
      ++all;
      same += result.picks[row].label == kNoLabel || result.picks[row].label == truth_[row] ? 1 : 0;
    }
    return same / all;
  }

  CascadeCosts prices;
  uint32_t unreadable_rows = 0;  // The proxy fails on the first so many.
  std::vector<bool> is_read;

 private:
  double uniform() { return static_cast<double>(random_bits(seed_, draws_++) >> 11) * 0x1p-53; }

  uint64_t seed_;
  uint64_t draws_ = 0;
  std::vector<int> truth_;
  FeatureRows points_;
};

double model_share(const CascadeResult& result) {
  return static_cast<double>(std::ranges::count(result.picks, kNoLabel, &ProxyPick::label)) /
         static_cast<double>(result.picks.size());
}

struct Outcome {
  double broken = 0;
  double model_share = 0;
};

Outcome simulate(Kind kind, const std::vector<RecallPromise>& recalls = {}) {
  const char* given = std::getenv("MILLRACE_SIMULATIONS");
  const int runs = given != nullptr ? std::stoi(given) : 100;
  Outcome outcome;
  for (int run = 0; run < runs; ++run) {
    MadeUpJob job(kind, 1000 + run);
    const CascadeResult result = run_cascade({3, 0.95, 0.05, recalls, static_cast<uint64_t>(run)}, job, {});
    const auto is_missed = [&](const RecallPromise& promise) {
      return job.kept(result, promise.label) < promise.share;
    };
    outcome.broken += job.kept(result) < 0.95 || std::ranges::any_of(recalls, is_missed) ? 1 : 0;
    outcome.model_share += model_share(result) / runs;
  }
  outcome.broken /= runs;
  std::cout << "kind " << static_cast<int>(kind) << ": broken in " << outcome.broken << " of " << runs
            << " runs, and the model answered " << outcome.model_share << "\n";
  return outcome;
}

TEST(Cascade, KeepsItsPromiseOnAnyData) {
  for (const auto& [kind, most_asked] : {std::pair(Kind::easy, 0.3),
                                         {Kind::hard, 0.8},
                                         {Kind::sorted, 0.4},
                                         {Kind::drifting, 0.9},
                                         {Kind::misleading, 0.9}}) {
    const Outcome outcome = simulate(kind);
    EXPECT_LE(outcome.broken, 0.05);
    EXPECT_LE(outcome.model_share, most_asked);
  }
}

TEST(Cascade, LeavesNoiseToTheModel) {
  const Outcome outcome = simulate(Kind::noise);
  EXPECT_EQ(outcome.broken, 0);
  EXPECT_GT(outcome.model_share, 0.99);
  MadeUpJob job(Kind::noise, 1);
  EXPECT_FALSE(run_cascade({3, 0.95, 0.05}, job, {}).reason.empty());
}

TEST(Cascade, KeepsAPromiseOfRecall) { EXPECT_LE(simulate(Kind::rare, {{2, 0.9}}).broken, 0.05); }

TEST(Cascade, AuditsEnoughRowsToProveARecall) {
  int in_vain = 0;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    MadeUpJob job(Kind::easy, seed, 900);
    in_vain += model_share(run_cascade({3, 0.9, 0.05, {{2, 0.8}}, seed}, job, {})) == 1 ? 1 : 0;
  }
  EXPECT_LE(in_vain, 2);
}

TEST(Cascade, KeepsItsPromiseWithAHeadThatWasFittedToOtherRows) {
  MadeUpJob earlier(Kind::easy, 1);
  const CascadeHead head = run_cascade({3, 0.95, 0.05}, earlier, {}).head;
  int broken = 0;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    MadeUpJob job(Kind::drifting, seed);
    const CascadeResult result = run_cascade({3, 0.95, 0.05, {}, seed + 500}, job, head);
    EXPECT_EQ(result.training_rows, 0);
    broken += job.kept(result) < 0.95 ? 1 : 0;
  }
  EXPECT_LE(broken, 5);
}

// The estimates are near the truth on average, and their ranges hold it as often as they claim.
TEST(Cascade, EstimatesTheRecallOfARareLabel) {
  constexpr int kRuns = 100;
  double bias = 0;
  int covered = 0;
  for (uint64_t seed = 0; seed < kRuns; ++seed) {
    MadeUpJob job(Kind::rare, seed);
    const CascadeResult result = run_cascade({3, 0.95, 0.05, {}, seed + 500}, job, {});
    const auto [share, low, high] = result.recalls.at(2);
    const double truth = job.kept(result, 2);
    bias += (share - truth) / kRuns;
    covered += low <= truth && truth <= high ? 1 : 0;
  }
  EXPECT_NEAR(bias, 0, 0.03);
  EXPECT_GE(covered, 90);
}

// Eight topics, each a point on its own axis, under so much noise that one example of each says little.
TEST(Landmarks, LetAHeadLearnTopicsFromFewExamples) {
  constexpr int kTopics = 8;
  FeatureRows points;
  for (int row = 0; row < 3000; ++row) {
    std::vector<float> point(32);
    for (int i = 0; i < 32; ++i) point[i] = static_cast<float>(random_bits(i, row) % 2001) / 1000 - 1;
    point[row % kTopics] += 2.5F;
    points.add(point);
  }
  const auto mistakes = [](const FeatureRows& features) {
    HeadFitter fitter(features, kTopics);
    for (int row = 0; row < kTopics; ++row) fitter.add(features[row], row);
    const FeatureRows logits = fitter.fit(100).logits(features);
    int wrong = 0;
    for (int row = 0; row < logits.rows(); ++row)
      wrong += std::ranges::max(logits[row]) == logits[row][row % kTopics] ? 0 : 1;
    return wrong;
  };
  for (const bool appends : {false, true}) {
    const Landmarks landmarks(points, appends);
    const FeatureRows features = landmarks.apply(points);
    EXPECT_EQ(Landmarks(landmarks.values()).apply(points).values, features.values);
    EXPECT_LT(mistakes(features), 0.75 * mistakes(points));
  }
}

TEST(Landmarks, LeaveEqualRowsAsTheyAre) {
  const FeatureRows points{2, std::vector<float>(600, 0.5F)};
  EXPECT_EQ(Landmarks(points, /*appends=*/true).apply(points).values, std::vector<float>(1200, 0.5F));
}

TEST(Landmarks, AreRefusedUnlessWhole) {
  for (const std::vector<float>& stored : {std::vector{1.0F}, {0, 0}, {1, 2, NAN, 0}, std::vector<float>(601, 2)})
    EXPECT_THROW(Landmarks{stored}, Error);
}

TEST(SpreadOut, TakesOneOfEachGroupBeforeAnother) {
  EXPECT_EQ(spread_out({1, {0, 0, 0.1F, 9, 10, 4}}, 3), (std::vector{0, 4, 5}));
  EXPECT_EQ(spread_out({1, {7, 7}}, 3), (std::vector{0, 1}));
}

TEST(Cascade, TrainsLessWhereFittingIsDearBesideTheModel) {
  const auto training_rows = [](double multiply) {
    MadeUpJob job(Kind::hard, 1, 6000);
    job.prices.multiply = multiply;
    const CascadeResult result = run_cascade({3, 0.95, 0.05}, job, {});
    EXPECT_GE(job.kept(result), 0.95);
    return result.training_rows;
  };
  EXPECT_EQ(training_rows(1e-12), training_rows(0));
  EXPECT_LT(training_rows(1e-3), training_rows(0));
}

TEST(Cascade, HasTheProxyReadALargeJobOnlyIfThatPays) {
  constexpr int kRows = 120'000;
  for (const auto& [kind, proxy_row, reason] :
       {std::tuple(Kind::easy, 0.1, ""), {Kind::easy, 1.3, "cost more"}, {Kind::noise, 0.0, "could not learn"}}) {
    MadeUpJob job(kind, 1, kRows);
    job.prices.proxy_row = proxy_row;
    const CascadeResult result = run_cascade({3, 0.95, 0.05}, job, {});
    const bool pays = *reason == '\0';
    EXPECT_EQ(result.reason.empty(), pays);
    EXPECT_NE(result.reason.find(reason), std::string::npos);
    EXPECT_EQ(std::ranges::count(job.is_read, true), pays ? kRows : 20'000);
    EXPECT_GE(job.kept(result), 0.95);
    EXPECT_EQ(model_share(result) < 0.1, pays);
  }
}

TEST(Cascade, LeavesToTheModelTheRowsThatTheProxyFailsOn) {
  for (const uint32_t unreadable : {300, 1500}) {
    MadeUpJob job(Kind::easy, 1);
    job.unreadable_rows = unreadable;
    const CascadeResult result = run_cascade({3, 0.95, 0.05}, job, {});
    for (uint32_t row = 0; row < unreadable; ++row) EXPECT_EQ(result.picks[row].label, kNoLabel);
    EXPECT_EQ(result.reason, unreadable == 1500 ? "the proxy failed on every row" : "");
  }
}

}  // namespace
}  // namespace millrace
