// What a head believes of some rows, and by that belief, which of them the large model would have to answer.
#pragma once

#include <cstdint>
#include <vector>

#include "learn/cascade.h"

namespace millrace {

// Rows in the order in which a promise would rather have them left to the proxy.
struct Ranking {
  // The first `rows` of `order` hold at most this many faults, by the head's belief.
  size_t rows_within(double faults) const;

  std::vector<uint32_t> order;
  std::vector<float> faults;  // For each of those: the chance that it is one.
};

class Beliefs {
 public:
  explicit Beliefs(int labels) : totals_(labels) {}

  void add(FeatureRows logits);

  size_t size() const { return picks_.size(); }
  const ProxyPick& pick(size_t row) const { return picks_[row]; }
  double total(int label) const { return totals_[label]; }  // The rows that have it, in expectation.

  // A fault is any disagreement.
  Ranking by_sureness() const;
  // A fault is a row of this label that gets another. Only a row's three likeliest labels are told apart.
  Ranking by_absence_of(int label) const;
  // That, for every label at once and only of the rows that may have it: (chance, row), likeliest first.
  std::vector<std::vector<std::pair<float, uint32_t>>> near_misses() const;

 private:
  struct Rivals {
    ProxyPick next[2];
  };

  std::vector<ProxyPick> picks_;
  std::vector<Rivals> rivals_;
  std::vector<double> totals_;
};

}  // namespace millrace
