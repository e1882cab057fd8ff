#include "learn/recalls.h"

#include <algorithm>

namespace millrace {
namespace {

constexpr double kBeyondEachEnd = 0.05;  // Of a range.
constexpr double kBeliefWeight = 3;      // The head's belief about a label counts as this many misses in the audit.

// Of one label.
struct Tally {
  double kept = 0;       // Its rows that end with it, in expectation.
  double believed = 0;   // The passing rows that have it and are given another, as the head believes,
  int64_t observed = 0;  // and those that the audit found.
};

}  // namespace

std::vector<RecallEstimate> estimate_recalls(const Ledger& ledger, const RowList& open, const Beliefs& beliefs,
                                             const std::vector<bool>& passes) {
  std::vector<Tally> tallies(ledger.goal.labels);
  Audit audit;  // Of the passing rows.
  double believed = 0;
  double observed = 0;
  for (size_t row = 0; row < open.size(); ++row) {
    const ProxyPick& pick = beliefs.pick(row);
    const int label = ledger.rows.known[open[row]];
    if (label == kNotAskedYet) tallies[pick.label].kept += pick.confidence;
    if (!passes[row]) continue;
    ++audit.population;
    believed += 1 - pick.confidence;
    if (label == kNotAskedYet) continue;
    ++audit.size;
    if (label == kNoLabel || label == pick.label) continue;
    ++tallies[label].observed;
    ++observed;
  }
  const double sampled = static_cast<double>(audit.size) / static_cast<double>(std::max<int64_t>(audit.population, 1));
  // How far the head misjudges itself. Good news from a small audit is discounted, and bad news not.
  believed *= sampled;
  const double correction = std::max((observed + 1) / (believed + 1), observed / std::max(believed, 1e-6));

  std::vector<RecallEstimate> recalls;
  const auto misses = beliefs.near_misses();
  for (int label = 0; label < ledger.goal.labels; ++label) {
    Tally& tally = tallies[label];
    tally.kept += static_cast<double>(ledger.found[label]);
    for (const auto& [chance, row] : misses[label]) {
      tally.believed += passes[row] ? chance * correction : 0;
      tally.kept += !passes[row] && ledger.rows.known[open[row]] == kNotAskedYet ? chance : 0;
    }
    const auto seen = static_cast<double>(tally.observed);
    const double missed =
        tally.believed * (1 - sampled) * (seen + kBeliefWeight) / (tally.believed * sampled + kBeliefWeight);
    const auto recall = [&](double lost) { return tally.kept / (tally.kept + lost); };
    const double low = recall(static_cast<double>(audit.most_marked(tally.observed, kBeyondEachEnd)) - seen);
    const double high = recall(static_cast<double>(audit.fewest_marked(tally.observed, kBeyondEachEnd)) - seen);
    recalls.push_back(tally.kept < 1 ? RecallEstimate{}
                                     : RecallEstimate{std::clamp(recall(missed), low, high), low, high});
  }
  return recalls;
}

}  // namespace millrace
