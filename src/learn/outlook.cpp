#include "learn/outlook.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace millrace {
namespace {

constexpr double kUsualRecall = 0.85;  // What is aimed at, by the head's own belief, where none is promised.
constexpr double kHopelessFaultRate = 1.0 / 3;

// For an audit that is unlucky in how many it finds, since one that proves too few lets no row pass.
int64_t foreseen_misses(const Ledger& ledger, const Beliefs& beliefs, const Audit& audit,
                        const RecallPromise& promise) {
  const double usual =
      beliefs.total(promise.label) * static_cast<double>(audit.size) / static_cast<double>(beliefs.size());
  const auto audited = static_cast<int64_t>(std::max(usual - 2 * std::sqrt(usual), 0.0));
  return ledger.allowed_misses(promise, audit, ledger.found[promise.label], audited);
}

// Rows in the order in which they would pass, and the faults that an audit may meet among them.
struct Promise {
  Ranking ranking;
  int64_t tolerated = 0;
};

// The cut varies with the sample, and with how wrong the belief is. `luck` is in standard deviations of that.
Outlook foresee(const Beliefs& beliefs, const Audit& audit, const std::vector<Promise>& promises,
                const RowList& suspects, double luck) {
  constexpr double kBeliefVariance = 0.1;  // Of the logarithm of the number of faults.
  Outlook outlook{audit.population, audit.size};
  std::vector<bool> is_doubtful(beliefs.size());
  const auto doubt = [&](uint32_t row) {
    if (!is_doubtful[row]) outlook.doubtful.push_back(row);
    is_doubtful[row] = true;
  };
  std::ranges::for_each(suspects, doubt);
  const auto rows = static_cast<double>(beliefs.size());
  for (const auto& [ranking, tolerated] : promises) {
    const auto met = static_cast<double>(tolerated + 1);
    const double factor = std::exp(luck * std::sqrt(1 / std::max(met, 1.0) + kBeliefVariance));
    const size_t passing = met == 0 ? 0 : ranking.rows_within(met * factor * rows / static_cast<double>(audit.size));
    for (size_t at = beliefs.size(); at > passing; --at) doubt(ranking.order[at - 1]);
  }
  const double passing = rows - static_cast<double>(outlook.doubtful.size());
  for (uint32_t row = 0; row < beliefs.size(); ++row)
    outlook.fault_rate += is_doubtful[row] ? 0 : (1 - beliefs.pick(row).confidence) / passing;
  outlook.model_rows =
      static_cast<double>(audit.population) - passing / rows * static_cast<double>(audit.population - audit.size);
  return outlook;
}

}  // namespace

bool Outlook::is_hopeless() const {
  return fault_rate > kHopelessFaultRate || model_rows > 0.98 * static_cast<double>(open_rows);
}

RowList rare_label_suspects(const Ledger& ledger, const Beliefs& beliefs, double weight) {
  RowList suspects;
  const auto misses = beliefs.near_misses();
  for (int label = 0; label < ledger.goal.labels; ++label) {
    const double allowed =
        (1 - kUsualRecall) * (static_cast<double>(ledger.found[label]) / weight + beliefs.total(label));
    double missed = 0;
    for (const auto& [chance, row] : misses[label]) missed += chance;
    // A row that is hardly likelier to have the label than any other is not worth asking about.
    const double least_chance = std::max(0.02, 3 * missed / static_cast<double>(std::max<size_t>(beliefs.size(), 1)));
    for (const auto& [chance, row] : misses[label]) {
      if (missed <= allowed || chance < least_chance) break;
      suspects.push_back(row);
      missed -= chance;
    }
  }
  return suspects;
}

// A larger audit lets the cut come closer to what the promise allows.
Outlook look_ahead(const Ledger& ledger, const Beliefs& beliefs, int64_t population) {
  Outlook best{.open_rows = population, .model_rows = static_cast<double>(population)};
  if (beliefs.size() == 0) return best;
  const double weight = static_cast<double>(population) / static_cast<double>(beliefs.size());
  std::vector<Promise> promises = {{beliefs.by_sureness()}};
  for (const RecallPromise& promise : ledger.goal.recalls) promises.push_back({beliefs.by_absence_of(promise.label)});
  const RowList suspects = rare_label_suspects(ledger, beliefs, weight);

  // A belief that few rows are wrong must not make the audit tiny, as a cut that comes early is dear. And nothing is
  // gained by an audit larger than the best total so far.
  for (int64_t size = std::clamp<int64_t>(population / 12, 16, 500);
       static_cast<double>(size) < std::min(best.model_rows, 50'000.0); size += size / 4) {
    const Audit audit{population, size};
    for (size_t i = 0; i < promises.size(); ++i) {
      const int64_t allowed =
          i == 0 ? ledger.allowed_disagreements() : foreseen_misses(ledger, beliefs, audit, ledger.goal.recalls[i - 1]);
      promises[i].tolerated = audit.tolerated_faults(allowed, risk_of_each_bound(ledger.goal));
    }
    const auto with = [&](double luck) { return foresee(beliefs, audit, promises, suspects, luck); };
    Outlook outlook = with(0.25);
    Outlook unlucky = with(-1.25);
    outlook.model_rows = (unlucky.model_rows + outlook.model_rows + with(1.25).model_rows) / 3;
    outlook.doubtful = std::move(unlucky.doubtful);  // Training too long costs far less than a cut that comes early.
    if (outlook.model_rows < best.model_rows) best = std::move(outlook);
  }
  return best;
}

}  // namespace millrace
