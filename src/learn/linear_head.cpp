#include "learn/linear_head.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <deque>
#include <functional>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/thread_pool.h"

namespace millrace {
namespace {

using Vector = Eigen::VectorXf;
using Objective = std::function<double(const Vector& point, Vector& gradient)>;

// On rows of mean length 1. Banking77's 77 labels and its two-label task are both learnt best near here.
constexpr float kWeightPenalty = 0.05F;
constexpr float kBiasFeature = 0.5F;

// A column for each row.
Eigen::Map<const Eigen::MatrixXf> columns_of(const FeatureRows& rows) {
  return {rows.values.data(), rows.width, rows.rows()};
}

// Shares out a product in blocks of one size, so that the number of threads changes no bit of it.
class Blocks {
 public:
  explicit Blocks(int64_t multiplies)
      : pool_(static_cast<int>(std::clamp<int64_t>(multiplies >> 21, 1, std::min(default_thread_count(), 12)))) {}

  void run(int64_t count, int64_t size, const std::function<void(int64_t first, int64_t count)>& work) {
    pool_.parallel_for(ceil_div(count, size),
                       [&](int64_t block, int) { work(block * size, std::min(size, count - block * size)); });
  }

 private:
  ThreadPool pool_;
};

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

// The negative log-likelihood of `labels`. It leaves its gradient in `logits`, which are [labels, rows].
double cross_entropy(Eigen::MatrixXf& logits, std::span<const int> labels) {
  double loss = 0;
  for (int row = 0; row < logits.cols(); ++row) {
    auto column = logits.col(row).array();
    column -= column.maxCoeff();
    loss -= column[labels[row]];
    column = column.max(-40).exp();
    loss += std::log(column.sum());
    column /= column.sum();
    column[labels[row]] -= 1;
  }
  return loss;
}

// The logits' factor, and then an offset for each label. Priors hold both near no change.
Vector fit_scale_and_offsets(const FeatureRows& scores, std::span<const int> labels, bool has_offsets) {
  constexpr float kOffsetPenalty = 0.02F;
  Vector point = Vector::Zero(1 + scores.width);  // The factor's logarithm comes first.
  minimise(
      [&](const Vector& at, Vector& gradient) {
        const float factor = std::exp(at[0]);
        const auto offsets = at.tail(scores.width);
        Eigen::MatrixXf slopes = factor * (columns_of(scores).colwise() + offsets);
        const Eigen::MatrixXf logits = slopes;
        const double loss = cross_entropy(slopes, labels);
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

FeatureRows LinearHead::logits(const FeatureRows& features) const {
  if (features.rows() == 0) return {.width = labels_};
  if (features.width != width())
    fail("a vector has {} values, and the head that was fitted takes {}", features.width, width());
  FeatureRows logits{labels_, std::vector<float>(static_cast<size_t>(labels_) * features.rows())};
  const Eigen::Map<const Eigen::MatrixXf> all(weights_.data(), width() + 1, labels_);
  Eigen::Map<Eigen::MatrixXf> out(logits.values.data(), labels_, features.rows());
  Blocks(std::ssize(features.values) * labels_).run(features.rows(), 256, [&](int64_t first, int64_t count) {
    out.middleCols(first, count).noalias() =
        all.topRows(width()).transpose() * columns_of(features).middleCols(first, count);
  });
  out.colwise() += all.row(width()).transpose();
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
  Blocks blocks(std::ssize(examples_.values) * label_count_);
  Eigen::MatrixXf slopes(label_count_, examples());
  const Objective objective = [&](const Vector& at, Vector& gradient) {
    const Eigen::Map<const Eigen::MatrixXf> weights(at.data(), width + 1, label_count_);
    blocks.run(examples(), 96, [&](int64_t first, int64_t count) {
      slopes.middleCols(first, count).noalias() = weights.transpose() * columns_of(examples_).middleCols(first, count);
    });
    const double loss = cross_entropy(slopes, labels_);
    Eigen::Map<Eigen::MatrixXf> sums(gradient.data(), width + 1, label_count_);
    blocks.run(width + 1, 48, [&](int64_t first, int64_t count) {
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
    gaps = gaps.cwiseMin((columns_of(rows).colwise() - columns_of(rows).col(next)).colwise().squaredNorm());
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
