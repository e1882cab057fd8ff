// 95% intervals, and tests of whether two scores on the same items differ by more than chance.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "base/json_fwd.h"

namespace millrace::eval {

// NaN where there are too few items to say.
struct Estimate {
  double value = NAN;
  double low = NAN;
  double high = NAN;

  Estimate clamped(double least, double most) const;
  Estimate scaled(double factor) const { return {value * factor, low * factor, high * factor}; }
  Estimate exp() const { return {std::exp(value), std::exp(low), std::exp(high)}; }
};

// {"score", "ci95"}, with nulls for what is unknown.
Json estimate_json(const Estimate& estimate);

// Wilson's interval for the mean of values from 0 to 1. It errs on the wide side where they are not all 0 or 1.
Estimate estimate_share(std::span<const double> values);

// Values that may depend on each other, such as the grades of one conversation.
struct Cluster {
  double sum = 0;
  double count = 0;
};

// The mean of all values, with Student's interval over the clusters.
Estimate estimate_mean(std::span<const Cluster> clusters);

// A series whose neighbours are alike, such as a text's tokens, as at most 32 runs of equal length.
std::vector<Cluster> in_batches(std::span<const double> series);

struct Difference {
  Estimate estimate;
  double p_value = NAN;  // Two-sided.
};

// Of items that are right or wrong: McNemar's exact test, and Agresti and Min's interval.
Difference compare_verdicts(int64_t items, int64_t only_first_right, int64_t only_second_right);

// Of the differences between pairs: Student's test.
Difference compare_amounts(std::span<const Cluster> differences);

// Classes count from 0. An output of -1 is no class.
struct Classified {
  int gold = 0;
  int output = 0;
};

// The mean F1 of the classes that occur, with a bootstrap interval.
Estimate estimate_macro_f1(std::span<const Classified> rows, int classes);

// The chance that k of the attempts, drawn without replacement, hold one that passed.
double pass_at_k(int attempts, int passed, int k);

}  // namespace millrace::eval
