#include "learn/landmarks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace millrace {
namespace {

constexpr int kFewestLandmarks = 256;
constexpr int kMostLandmarks = 1024;
constexpr int kRowsOfLandmark = 12;

constexpr size_t kAround = 6;  // The landmarks of a row's mean.
constexpr float kPull = 0.4F;  // That mean's share of a blend.

float squared_length(std::span<const float> row) {
  return std::inner_product(row.begin(), row.end(), row.begin(), 0.0F);
}

void add_scaled(std::span<const float> from, float factor, float* to) {
  for (const float value : from) *to++ += factor * value;
}

// A landmark counts by how much nearer it is than the first that does not, so no scale of distances is assumed.
void add_mean_around(const FeatureRows& centres, std::span<const float> distances, float factor, float* to) {
  std::array<std::pair<float, int>, kAround + 1> nearest;
  nearest.fill({INFINITY, 0});
  for (int landmark = 0; landmark < centres.rows(); ++landmark) {
    std::pair next(distances[landmark], landmark);
    if (!(next < nearest.back())) continue;
    for (auto& held : nearest) {
      if (next < held) std::swap(next, held);
    }
  }
  const float edge = nearest.back().first;
  float total = 0;
  for (const auto& [distance, landmark] : nearest) total += edge - distance;
  if (!(total > 0)) return add_scaled(centres[nearest[0].second], factor, to);
  for (const auto& [distance, landmark] : nearest)
    add_scaled(centres[landmark], factor * (edge - distance) / total, to);
}

}  // namespace

// They start as random rows, and take one step of k-means. Further steps teach a head nothing more.
Landmarks::Landmarks(const FeatureRows& sample, bool appends) : appends_(appends) {
  if (sample.rows() < kFewestLandmarks) return;
  const int count = std::clamp(sample.rows() / kRowsOfLandmark, kFewestLandmarks, kMostLandmarks);
  FeatureRows means = {sample.width, {sample.values.begin(), sample.values.begin() + int64_t{count} * sample.width}};
  place(means);
  std::vector<int> nearest(std::min(sample.rows(), count * kRowsOfLandmark));
  distances_.visit_logits(sample, static_cast<int>(nearest.size()), [&](int row, std::span<const float> distances) {
    nearest[row] = static_cast<int>(std::ranges::min_element(distances) - distances.begin());
  });
  std::vector<float> members(count);
  for (int row = 0; row < std::ssize(nearest); ++row) {
    const float share = 1 / ++members[nearest[row]];
    for (float& value : means[nearest[row]]) value *= 1 - share;
    add_scaled(sample[row], share, means[nearest[row]].data());
  }
  place(std::move(means));
}

// The centres come first, and then their width and `appends_`.
Landmarks::Landmarks(std::vector<float> stored) {
  if (stored.empty()) return;
  const size_t size = stored.size() - std::min<size_t>(stored.size(), 2);
  const float width = stored[size];
  if (!(width >= 1 && width * kFewestLandmarks <= static_cast<float>(size)) || size % static_cast<size_t>(width) != 0)
    fail("the journal's landmarks are not whole. --fresh makes them again");
  appends_ = stored.back() != 0;
  stored.resize(size);
  place({static_cast<int>(width), std::move(stored)});
}

std::vector<float> Landmarks::values() const {
  std::vector<float> all = centres_.values;
  if (!all.empty()) all.insert(all.end(), {static_cast<float>(centres_.width), appends_ ? 1.0F : 0.0F});
  return all;
}

void Landmarks::place(FeatureRows centres) {
  centres_ = std::move(centres);
  std::vector<float> weights;
  for (int landmark = 0; landmark < centres_.rows(); ++landmark) {
    for (const float value : centres_[landmark]) weights.push_back(-2 * value);
    weights.push_back(squared_length(centres_[landmark]));
  }
  distances_ = LinearHead(centres_.rows(), std::move(weights));
}

FeatureRows Landmarks::apply(FeatureRows features) const {
  if (distances_.empty()) return features;
  FeatureRows both{features.width * (appends_ ? 2 : 1)};
  both.values.resize(static_cast<size_t>(both.width) * features.rows());
  distances_.visit_logits(features, features.rows(), [&](int row, std::span<const float> distances) {
    add_scaled(features[row], appends_ ? 1 : 1 - kPull, both[row].data());
    add_mean_around(centres_, distances, appends_ ? 1 : kPull, both[row].last(features.width).data());
  });
  return both;
}

}  // namespace millrace
