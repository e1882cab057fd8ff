// A multinomial logistic regression: the cheap model of a cascade, and the classifier that examples make of vectors.
#pragma once

#include <functional>
#include <span>
#include <vector>

namespace millrace {

// Rows of equal width, one after another.
struct FeatureRows {
  int rows() const { return width > 0 ? static_cast<int>(values.size() / width) : 0; }
  std::span<const float> operator[](size_t row) const { return std::span(values).subspan(row * width, width); }
  std::span<float> operator[](size_t row) { return std::span(values).subspan(row * width, width); }
  void add(std::span<const float> row);  // Throws unless it is as wide as the others.

  int width = 0;
  std::vector<float> values;
};

class LinearHead {
 public:
  LinearHead() = default;
  LinearHead(int labels, std::vector<float> weights) : labels_(labels), weights_(std::move(weights)) {}

  bool empty() const { return weights_.empty(); }
  int width() const { return static_cast<int>(weights_.size()) / labels_ - 1; }
  const std::vector<float>& weights() const { return weights_; }  // [labels, width + 1]: the last is the bias.

  // [rows, labels]. The same rows give the same bits.
  FeatureRows logits(const FeatureRows& features) const;

  // The same for the first `rows`, one at a time, from several threads.
  using Visit = std::function<void(int row, std::span<const float> logits)>;
  void visit_logits(const FeatureRows& features, int rows, const Visit& visit) const;
  void scale(float factor);

 private:
  int labels_ = 0;
  std::vector<float> weights_;
};

// Fits heads to more and more examples, each time from where the last fit ended.
class HeadFitter {
 public:
  // `typical` rows say how features are centred and scaled, so that one penalty suits any model's.
  HeadFitter(const FeatureRows& typical, int labels);

  void add(std::span<const float> features, int label);
  int examples() const { return static_cast<int>(labels_.size()); }
  LinearHead fit(int most_steps);

 private:
  int label_count_;
  std::vector<float> centre_;
  float scale_ = 1;
  FeatureRows examples_;  // Centred and scaled, with a constant for the bias.
  std::vector<int> labels_;
  std::vector<float> weights_;
};

// The places of `count` rows that are unlike each other: the first, and then each time the one furthest from all so
// far.
std::vector<int> spread_out(const FeatureRows& rows, int count);

void softmax_in_place(std::span<float> logits);

// The factor for all logits under which `labels` are likeliest. Where there are few, it stays near 1.
float best_logit_scale(const FeatureRows& logits, std::span<const int> labels);

// For a chat model's log-probabilities of the labels: a head that is one temperature, and an offset for each label.
LinearHead calibrate_scores(const FeatureRows& scores, std::span<const int> labels);

}  // namespace millrace
