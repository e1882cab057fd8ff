#include "eval/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <boost/math/special_functions/beta.hpp>
#include <numeric>

#include "base/arithmetic.h"
#include "base/json.h"

namespace millrace::eval {
namespace {

constexpr double kNormalQuantile = 1.959963984540054;  // At 97.5%.
constexpr size_t kBatches = 32;
constexpr int kResamples = 1000;

struct ClusteredMean {
  double mean = NAN;
  double error = NAN;  // Its standard error.
  double freedom = 0;
};

ClusteredMean clustered_mean(std::span<const Cluster> clusters) {
  Cluster all;
  double used = 0;
  for (const Cluster& cluster : clusters) {
    all = {all.sum + cluster.sum, all.count + cluster.count};
    used += cluster.count > 0 ? 1 : 0;
  }
  if (used == 0) return {};
  const double mean = all.sum / all.count;
  if (used == 1) return {mean};
  double squares = 0;
  for (const Cluster& cluster : clusters) squares += std::pow(cluster.sum - mean * cluster.count, 2);
  return {mean, std::sqrt(squares * used / (used - 1)) / all.count, used - 1};
}

// `row_at` gives each of `count` rows.
template <typename RowAt>
double macro_f1(size_t count, int classes, RowAt row_at) {
  std::vector<double> hits(classes);
  std::vector<double> mentions(classes);
  for (size_t i = 0; i < count; ++i) {
    const Classified row = row_at(i);
    ++mentions[row.gold];
    if (row.output >= 0) ++mentions[row.output];
    if (row.output == row.gold) ++hits[row.gold];
  }
  Cluster f1;
  for (int i = 0; i < classes; ++i) {
    if (mentions[i] > 0) f1 = {f1.sum + 2 * hits[i] / mentions[i], f1.count + 1};
  }
  return f1.sum / f1.count;
}

}  // namespace

Estimate Estimate::clamped(double least, double most) const {
  return {value, std::clamp(low, least, most), std::clamp(high, least, most)};
}

Json estimate_json(const Estimate& estimate) {
  const bool has_interval = std::isfinite(estimate.low) && std::isfinite(estimate.high);
  return {{"score", std::isfinite(estimate.value) ? Json(estimate.value) : Json()},
          {"ci95", has_interval ? Json::array({estimate.low, estimate.high}) : Json()}};
}

Estimate estimate_share(std::span<const double> values) {
  if (values.empty()) return {};
  const auto n = static_cast<double>(values.size());
  const double share = std::accumulate(values.begin(), values.end(), 0.0) / n;
  const double z2 = kNormalQuantile * kNormalQuantile;
  const double centre = (n * share + z2 / 2) / (n + z2);
  const double reach = kNormalQuantile * std::sqrt(n * share * (1 - share) + z2 / 4) / (n + z2);
  return {share, share == 0 ? 0 : centre - reach, share == 1 ? 1 : centre + reach};
}

Estimate estimate_mean(std::span<const Cluster> clusters) {
  const auto [mean, error, freedom] = clustered_mean(clusters);
  if (!std::isfinite(error)) return {mean};
  const double reach = error * quantile(boost::math::students_t(freedom), 0.975);
  return {mean, mean - reach, mean + reach};
}

std::vector<Cluster> in_batches(std::span<const double> series) {
  std::vector<Cluster> batches(std::min(kBatches, series.size()));
  for (size_t i = 0; i < series.size(); ++i) {
    Cluster& batch = batches[i * batches.size() / series.size()];
    batch = {batch.sum + series[i], batch.count + 1};
  }
  return batches;
}

Difference compare_verdicts(int64_t items, int64_t only_first_right, int64_t only_second_right) {
  if (items == 0) return {};
  const auto gain = static_cast<double>(only_second_right - only_first_right);
  const auto fewer = static_cast<double>(std::min(only_first_right, only_second_right));
  const auto more = static_cast<double>(std::max(only_first_right, only_second_right));
  // Half an item is added to each of the four cells.
  const auto n = static_cast<double>(items + 2);
  const double reach = kNormalQuantile * std::sqrt(fewer + more + 1 - gain * gain / n) / n;
  const Estimate estimate{gain / static_cast<double>(items), gain / n - reach, gain / n + reach};
  return {estimate.clamped(-1, 1), more == 0 ? 1 : std::min(1.0, 2 * boost::math::ibeta(more, fewer + 1, 0.5))};
}

Difference compare_amounts(std::span<const Cluster> differences) {
  const auto [mean, error, freedom] = clustered_mean(differences);
  Difference difference{estimate_mean(differences)};
  if (error == 0) {
    difference.p_value = mean == 0 ? 1 : std::exp2(-freedom);  // With no spread to go by, the sign test.
  } else if (std::isfinite(error)) {
    difference.p_value = 2 * cdf(boost::math::students_t(freedom), -std::abs(mean / error));
  }
  return difference;
}

Estimate estimate_macro_f1(std::span<const Classified> rows, int classes) {
  if (rows.empty()) return {};
  const double value = macro_f1(rows.size(), classes, [&](size_t i) { return rows[i]; });
  std::vector<double> resampled(kResamples);
  for (int round = 0; round < kResamples; ++round) {
    const uint64_t key = random_bits(0, round);
    resampled[round] =
        macro_f1(rows.size(), classes, [&](size_t i) { return rows[random_bits(key, i) % rows.size()]; });
  }
  std::ranges::sort(resampled);
  return {value, std::min(value, resampled[kResamples / 40]), std::max(value, resampled.end()[-1 - kResamples / 40])};
}

double pass_at_k(int attempts, int passed, int k) {
  double all_fail = 1;
  for (int i = 0; i < k; ++i) all_fail *= std::max(0, attempts - passed - i) / static_cast<double>(attempts - i);
  return 1 - all_fail;
}

}  // namespace millrace::eval
