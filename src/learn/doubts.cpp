#include "learn/doubts.h"

#include <algorithm>
#include <utility>

#include "learn/blocks.h"

namespace millrace {
namespace {

// `doubt` orders the rows that are alike in `faults`.
Ranking rank_rows(const std::vector<float>& faults, const auto& doubt) {
  std::vector<std::pair<float, uint32_t>> doubts(faults.size());
  for (uint32_t row = 0; row < doubts.size(); ++row) doubts[row] = {doubt(row), row};
  std::ranges::sort(doubts);
  Ranking ranking;
  for (const auto& [own, row] : doubts) {
    ranking.order.push_back(row);
    ranking.faults.push_back(faults[row]);
  }
  return ranking;
}

}  // namespace

size_t Ranking::rows_within(double allowed) const {
  size_t rows = 0;
  while (rows < faults.size() && (allowed -= faults[rows]) >= 0) ++rows;
  return rows;
}

void Beliefs::add(FeatureRows logits) {
  const size_t before = size();
  picks_.resize(before + logits.rows());
  rivals_.resize(picks_.size());
  in_blocks(logits.rows(), 256, [&](int64_t first, int64_t count) {
    for (auto row = static_cast<int>(first); row < first + count; ++row) {
      const std::span<float> chances = logits[row];
      softmax_in_place(chances);
      ProxyPick best[3] = {{kNoLabel, -1}, {kNoLabel, -1}, {kNoLabel, -1}};
      for (int label = 0; label < logits.width; ++label) {
        ProxyPick next{label, chances[label]};
        for (ProxyPick& held : best) {
          if (next.confidence > held.confidence) std::swap(next, held);
        }
      }
      picks_[before + row] = best[0];
      rivals_[before + row] = {{best[1], best[2]}};
    }
  });
  for (int row = 0; row < logits.rows(); ++row)
    std::ranges::transform(totals_, logits[row], totals_.begin(), std::plus());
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
