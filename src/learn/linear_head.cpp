#include "learn/linear_head.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <deque>
#include <functional>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "learn/blocks.h"

namespace millrace {
namespace {

using Vector = Eigen::VectorXf;
using Objective = std::function<double(const Vector& point, Vector& gradient)>;

// On rows of mean length 1. Banking77's 77 labels and its two-label task are both learnt best near here.
constexpr float kWeightPenalty = 0.05F;
constexpr float kBiasFeature = 0.5F;

constexpr int kExamplesInBlock = 96;

// A column for each row.
Eigen::Map<const Eigen::MatrixXf> columns_of(const FeatureRows& rows) {
  return {rows.values.data(), rows.width, rows.rows()};
}

// L-BFGS with a backtracking search. Every objective here is convex.
void minimise(const Objective& objective, Vector& point, int most_steps) {
  constexpr size_t kRemembered = 8;
  std::deque<std::pair<Vector, Vector>> moves;  // Of the point and of the gradient, newest first.
  Vector gradient(point.size());
  Vector next_gradient(point.size());
  double value = objective(point, gradient);
  for (int step = 0; step < most_steps && gradient.norm() > 1e-6F; ++step) {
    Vector direction = -gradient;
    std::vector<float> shares;
    for (const auto& [move, change] : moves)
      direction -= shares.emplace_back(move.dot(direction) / move.dot(change)) * change;
    direction *=
        moves.empty() ? 1 / gradient.norm() : moves[0].first.dot(moves[0].second) / moves[0].second.squaredNorm();
    for (size_t i = moves.size(); i-- > 0;) {
      const auto& [move, change] = moves[i];
      direction += (shares[i] - change.dot(direction) / move.dot(change)) * move;
    }
    double next_value = 0;
    for (int tries = 0;
         !((next_value = objective(point + direction, next_gradient)) <= value + 1e-4 * gradient.dot(direction));
         ++tries) {
      if (tries == 20) return;
      direction /= 2;
    }
    point += direction;
    if (direction.dot(next_gradient - gradient) > 1e-10F) moves.emplace_front(direction, next_gradient - gradient);
    if (moves.size() > kRemembered) moves.pop_back();
    gradient.swap(next_gradient);
    if (std::exchange(value, next_value) - next_value < 1e-5 * next_value) return;
  }
}

// The negative log-likelihood of `labels`. It leaves its gradient in `logits`, which are [labels, rows], and of which
// `fill` first makes each block of rows.
double cross_entropy(Eigen::MatrixXf& logits, std::span<const int> labels, const auto& fill) {
  std::vector<double> losses(ceil_div<int64_t>(logits.cols(), kExamplesInBlock));
  in_blocks(logits.cols(), kExamplesInBlock, [&](int64_t first, int64_t count) {
    fill(first, count);
    double loss = 0;
    for (int64_t row = first; row < first + count; ++row) {
      auto column = logits.col(row).array();
      column -= column.maxCoeff();
      loss -= column[labels[row]];
      column = column.max(-40).exp();
      loss += std::log(column.sum());
      column /= column.sum();
      column[labels[row]] -= 1;
    }
    losses[first / kExamplesInBlock] = loss;
  });
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

// The logits' factor, and then an offset for each label. Priors hold both near no change.
Vector fit_scale_and_offsets(const FeatureRows& scores, std::span<const int> labels, bool has_offsets) {
  constexpr float kOffsetPenalty = 0.02F;
  Vector point = Vector::Zero(1 + scores.width);  // The factor's logarithm comes first.
  Eigen::MatrixXf logits(scores.width, scores.rows());
  Eigen::MatrixXf slopes(scores.width, scores.rows());
  minimise(
      [&](const Vector& at, Vector& gradient) {
        const float factor = std::exp(at[0]);
        const auto offsets = at.tail(scores.width);
        const double loss = cross_entropy(slopes, labels, [&](int64_t first, int64_t count) {
          logits.middleCols(first, count) = factor * (columns_of(scores).middleCols(first, count).colwise() + offsets);
          slopes.middleCols(first, count) = logits.middleCols(first, count);
        });
        gradient[0] = slopes.cwiseProduct(logits).sum() + 2 * at[0];
        gradient.tail(scores.width) = factor * slopes.rowwise().sum() + kOffsetPenalty * offsets;
        if (!has_offsets) gradient.tail(scores.width).setZero();
        return loss + at[0] * at[0] + kOffsetPenalty / 2 * offsets.squaredNorm();
      },
      point, 200);
  point[0] = std::exp(point[0]);
  return point;
}

}  // namespace

void FeatureRows::add(std::span<const float> row) {
  if (values.empty()) width = static_cast<int>(row.size());
  if (std::ssize(row) != width || row.empty()) fail("a vector has {} values, and the others {}", row.size(), width);
  values.insert(values.end(), row.begin(), row.end());
}

void LinearHead::visit_logits(const FeatureRows& features, int rows, const Visit& visit) const {
  if (rows > 0 && features.width != width())
    fail("a vector has {} values, and the head that was fitted takes {}", features.width, width());
  in_blocks(rows, 128, [&](int64_t first, int64_t count) {
    const Eigen::Map<const Eigen::MatrixXf> all(weights_.data(), width() + 1, labels_);
    Eigen::MatrixXf out = all.topRows(width()).transpose() * columns_of(features).middleCols(first, count);
    out.colwise() += all.row(width()).transpose();
    for (int row = 0; row < count; ++row)
      visit(static_cast<int>(first) + row, {out.col(row).data(), static_cast<size_t>(labels_)});
  });
}

FeatureRows LinearHead::logits(const FeatureRows& features) const {
  FeatureRows logits{labels_, std::vector<float>(static_cast<size_t>(labels_) * features.rows())};
  visit_logits(features, features.rows(),
               [&](int row, std::span<const float> own) { std::ranges::copy(own, logits[row].begin()); });
  return logits;
}

void LinearHead::scale(float factor) {
  for (float& weight : weights_) weight *= factor;
}

HeadFitter::HeadFitter(const FeatureRows& typical, int labels)
    : label_count_(labels), centre_(typical.width), weights_(static_cast<size_t>(typical.width + 1) * labels) {
  Eigen::Map<Vector> centre(centre_.data(), typical.width);
  centre = columns_of(typical).rowwise().mean();
  const float spread = (columns_of(typical).colwise() - centre).colwise().squaredNorm().mean();
  scale_ = spread > 1e-12F ? 1 / std::sqrt(spread) : 0;
}

void HeadFitter::add(std::span<const float> features, int label) {
  std::vector<float> row(centre_.size() + 1, kBiasFeature);
  for (size_t i = 0; i < centre_.size(); ++i) row[i] = (features[i] - centre_[i]) * scale_;
  examples_.add(row);
  labels_.push_back(label);
}

LinearHead HeadFitter::fit(int most_steps) {
  const auto width = std::ssize(centre_);
  Vector point = Eigen::Map<Vector>(weights_.data(), std::ssize(weights_));
  Eigen::MatrixXf slopes(label_count_, examples());
  const Objective objective = [&](const Vector& at, Vector& gradient) {
    const Eigen::Map<const Eigen::MatrixXf> weights(at.data(), width + 1, label_count_);
    const double loss = cross_entropy(slopes, labels_, [&](int64_t first, int64_t count) {
      slopes.middleCols(first, count).noalias() = weights.transpose() * columns_of(examples_).middleCols(first, count);
    });
    Eigen::Map<Eigen::MatrixXf> sums(gradient.data(), width + 1, label_count_);
    in_blocks(width + 1, 32, [&](int64_t first, int64_t count) {
      sums.middleRows(first, count).noalias() = columns_of(examples_).middleRows(first, count) * slopes.transpose();
    });
    gradient += kWeightPenalty * at;
    return loss + kWeightPenalty / 2 * at.squaredNorm();
  };
  if (!labels_.empty()) minimise(objective, point, most_steps);
  weights_.assign(point.begin(), point.end());

  std::vector<float> plain = weights_;
  Eigen::Map<Eigen::MatrixXf> all(plain.data(), width + 1, label_count_);
  all.topRows(width) *= scale_;
  for (int label = 0; label < label_count_; ++label)
    all(width, label) =
        all(width, label) * kBiasFeature - all.col(label).head(width).dot(Eigen::Map<Vector>(centre_.data(), width));
  return {label_count_, std::move(plain)};
}

std::vector<int> spread_out(const FeatureRows& rows, int count) {
  std::vector<int> chosen;
  Eigen::RowVectorXf gaps = Eigen::RowVectorXf::Constant(rows.rows(), INFINITY);
  for (int next = 0; std::ssize(chosen) < std::min(count, rows.rows()); gaps.maxCoeff(&next)) {
    chosen.push_back(next);
    in_blocks(rows.rows(), 48, [&](int64_t first, int64_t size) {
      const auto steps = columns_of(rows).middleCols(first, size).colwise() - columns_of(rows).col(next);
      gaps.segment(first, size) = gaps.segment(first, size).cwiseMin(steps.colwise().squaredNorm());
    });
    gaps[next] = -1;
  }
  return chosen;
}

void softmax_in_place(std::span<float> logits) {
  const float best = std::ranges::max(logits);
  float total = 0;
  for (float& value : logits) total += value = std::exp(value - best);
  for (float& value : logits) value /= total;
}

float best_logit_scale(const FeatureRows& logits, std::span<const int> labels) {
  return labels.empty() ? 1 : fit_scale_and_offsets(logits, labels, /*has_offsets=*/false)[0];
}

// Taking each label's mean score off removes most of a small model's bias, so the offsets start from there.
LinearHead calibrate_scores(const FeatureRows& scores, std::span<const int> labels) {
  const int count = scores.width;
  const Vector means = columns_of(scores).rowwise().mean();
  FeatureRows centred = scores;
  Eigen::Map<Eigen::MatrixXf>(centred.values.data(), count, scores.rows()).colwise() -= means;
  const Vector fitted = fit_scale_and_offsets(centred, labels, /*has_offsets=*/true);
  std::vector<float> weights(static_cast<size_t>(count) * (count + 1));
  for (int label = 0; label < count; ++label) {
    weights[label * (count + 1) + label] = fitted[0];
    weights[label * (count + 1) + count] = fitted[0] * (fitted[1 + label] - means[label]);
  }
  return {count, std::move(weights)};
}

}  // namespace millrace
