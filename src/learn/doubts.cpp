#include "learn/doubts.h"

#include <algorithm>
#include <numeric>

namespace millrace {
namespace {

// `doubt` orders the rows that are alike in `faults`.
Ranking rank_rows(const std::vector<float>& faults, const auto& doubt) {
  Ranking ranking{std::vector<uint32_t>(faults.size())};
  std::iota(ranking.order.begin(), ranking.order.end(), 0);
  std::ranges::sort(ranking.order, {}, [&](uint32_t row) { return std::pair(doubt(row), row); });
  for (const uint32_t row : ranking.order) ranking.faults.push_back(faults[row]);
  return ranking;
}

}  // namespace

size_t Ranking::rows_within(double allowed) const {
  size_t rows = 0;
  while (rows < faults.size() && (allowed -= faults[rows]) >= 0) ++rows;
  return rows;
}

void Beliefs::add(FeatureRows logits) {
  for (int row = 0; row < logits.rows(); ++row) {
    const std::span<float> chances = logits[row];
    softmax_in_place(chances);
    ProxyPick best[3] = {{kNoLabel, -1}, {kNoLabel, -1}, {kNoLabel, -1}};
    for (int label = 0; label < logits.width; ++label) {
      totals_[label] += chances[label];
      ProxyPick next{label, chances[label]};
      for (ProxyPick& held : best) {
        if (next.confidence > held.confidence) std::swap(next, held);
      }
    }
    picks_.push_back(best[0]);
    rivals_.push_back({{best[1], best[2]}});
  }
}

// The margin over the runner-up finds more of the mistakes than the winner's own chance does.
Ranking Beliefs::by_sureness() const {
  std::vector<float> faults;
  faults.reserve(size());
  for (const ProxyPick& pick : picks_) faults.push_back(1 - pick.confidence);
  return rank_rows(faults, [&](uint32_t row) { return rivals_[row].next[0].confidence / picks_[row].confidence; });
}

Ranking Beliefs::by_absence_of(int label) const {
  std::vector<float> faults(size());
  for (size_t row = 0; row < size(); ++row) {
    const auto& [second, third] = rivals_[row].next;
    const float rest = std::max(1 - picks_[row].confidence - second.confidence - third.confidence, 0.0F);
    if (picks_[row].label == label) continue;
    faults[row] = second.label == label  ? second.confidence
                  : third.label == label ? third.confidence
                                         : rest / static_cast<float>(totals_.size() - 3);
  }
  return rank_rows(faults, [&](uint32_t row) { return faults[row]; });
}

std::vector<std::vector<std::pair<float, uint32_t>>> Beliefs::near_misses() const {
  std::vector<std::vector<std::pair<float, uint32_t>>> misses(totals_.size());
  for (uint32_t row = 0; row < size(); ++row) {
    for (const ProxyPick& rival : rivals_[row].next) {
      if (rival.label != kNoLabel) misses[rival.label].emplace_back(rival.confidence, row);
    }
  }
  for (auto& rows : misses) std::ranges::sort(rows, std::greater());
  return misses;
}

}  // namespace millrace
