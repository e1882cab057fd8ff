#include "learn/cascade.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/arithmetic.h"
#include "learn/audit.h"
#include "learn/doubts.h"

namespace millrace {
namespace {

using Rows = std::vector<uint32_t>;

// Training looks at a random sample of this many, which bounds its memory and time.
constexpr size_t kPoolRows = 20'000;
constexpr size_t kScoredAtOnce = 4096;
constexpr int kFitSteps = 25;
constexpr size_t kFewestInRound = 50;
constexpr uint32_t kBlindInRound = 40;
constexpr size_t kCalibratingRows = 1500;
constexpr int kEnoughOfLabel = 12;     // Examples. Training seeks out the labels that have fewer.
constexpr double kUsualRecall = 0.85;  // What is aimed at, by the head's own belief, where none is promised.
constexpr double kHopelessFaultRate = 1.0 / 3;

size_t first_sample_size(const CascadeGoal& goal) { return std::max(4 * goal.labels, 150); }

int64_t whole_part(double value) { return static_cast<int64_t>(std::floor(value + 1e-9)); }

// A recall needs two bounds: on how many rows have the label, and on how many of them are missed.
double risk_of_each_bound(const CascadeGoal& goal) {
  return goal.risk / static_cast<double>(1 + 2 * goal.recalls.size());
}

// An audit and what it is expected to leave to the large model.
struct Outlook {
  int64_t audit_rows = 0;
  Rows doubtful;  // Among the rows of the beliefs, the most doubtful first.
  double model_rows = 0;
  double fault_rate = 0;  // Among the others.
};

class Cascade {
 public:
  Cascade(const CascadeGoal& goal, CascadeRows& rows, int64_t job_rows)
      : goal_(goal), rows_(rows), job_rows_(job_rows), found_(goal.labels) {
    for (const int label : rows.known) {
      if (label >= 0) ++found_[label];
    }
  }

  // In rounds, on the rows that the head is least sure of. The large model would get those anyway, so they cost only
  // the fitting. It ends when none is left, or when rounds no longer lower the rows that it will get in all.
  LinearHead train(size_t most_asked) {
    Rows pool = shuffled(usable_rows(/*only_open=*/false), 0);
    pool.resize(std::min(pool.size(), kPoolRows));
    const FeatureRows features = rows_.features(pool);
    HeadFitter fitter(features, goal_.labels);
    Rows open;  // Places in the pool.
    for (uint32_t place = 0; place < pool.size(); ++place) {
      const int label = rows_.known[pool[place]];
      if (label == kNotAskedYet) open.push_back(place);
      if (label >= 0 && static_cast<size_t>(fitter.examples()) < kPoolRows / 4) fitter.add(features[place], label);
    }

    LinearHead head;
    FeatureRows logits;    // Of `open`, by the last head.
    FeatureRows foreseen;  // Of the rows that were asked about, by heads that had not seen them.
    std::vector<int> outcomes;
    Rows round(std::min({first_sample_size(goal_), open.size(), most_asked}));  // Places in `open`.
    std::iota(round.begin(), round.end(), 0);
    std::vector<double> costs;
    while (!round.empty() || head.empty()) {
      Rows asked;
      for (const uint32_t at : round) asked.push_back(pool[open[at]]);
      const std::vector<int> labels = ask(asked);
      for (size_t i = 0; i < round.size(); ++i) {
        if (labels[i] == kNoLabel) continue;
        fitter.add(features[open[round[i]]], labels[i]);
        if (head.empty()) continue;
        foreseen.add(logits[round[i]]);
        outcomes.push_back(labels[i]);
      }
      const auto outdated = std::ssize(outcomes) - static_cast<int64_t>(std::min(outcomes.size(), kCalibratingRows));
      outcomes.erase(outcomes.begin(), outcomes.begin() + outdated);
      foreseen.values.erase(foreseen.values.begin(), foreseen.values.begin() + outdated * foreseen.width);
      std::erase_if(open, [&](uint32_t place) { return rows_.known[pool[place]] != kNotAskedYet; });

      head = fitter.fit(kFitSteps);
      const FeatureRows all = head.logits(features);
      logits = {};
      for (const uint32_t place : open) logits.add(all[place]);
      const float scale = best_logit_scale(foreseen, outcomes);
      head.scale(scale);
      FeatureRows scaled = logits;
      for (float& value : scaled.values) value *= scale;
      Beliefs beliefs(goal_.labels);
      beliefs.add(std::move(scaled));
      const Outlook outlook = look_ahead(beliefs);
      costs.push_back(expected_model_rows_ = static_cast<double>(job_rows_ - open_rows()) + outlook.model_rows);
      round = next_round(beliefs, outlook, costs);
      round.resize(std::min(round.size(), most_asked - std::min<size_t>(most_asked, asked_)));
    }
    return head;
  }

  CascadeResult certify(LinearHead head) {
    CascadeResult result{
        .picks = std::vector<ProxyPick>(rows_.known.size()), .head = std::move(head), .training_rows = asked_};
    const Rows open = usable_rows(/*only_open=*/true);
    Beliefs beliefs(goal_.labels);
    for (size_t first = 0; first < open.size(); first += kScoredAtOnce)
      beliefs.add(result.head.logits(
          rows_.features(std::span(open).subspan(first, std::min(kScoredAtOnce, open.size() - first)))));
    const Outlook outlook = look_ahead(beliefs);
    if (outlook.fault_rate > kHopelessFaultRate || outlook.model_rows > 0.98 * static_cast<double>(open.size())) {
      result.reason = "the proxy could not learn the model's labels well enough";
      return result;
    }

    // Everything but where each ranking is cut is fixed by now, before the sample is drawn.
    std::vector<bool> passes(open.size(), true);
    for (const uint32_t row : rare_label_suspects(beliefs, 1)) passes[row] = false;
    const std::vector<int64_t> found_before = found_;
    Rows sample(open.size());
    std::iota(sample.begin(), sample.end(), 0);
    sample = shuffled(std::move(sample), 1);
    sample.resize(outlook.audit_rows);
    for (uint32_t& row : sample) row = open[row];
    ask(sample);

    const Audit audit{std::ssize(open), outlook.audit_rows};
    const auto cut = [&](const Ranking& ranking, int64_t allowed, const auto& is_fault) {
      int64_t tolerated = audit.tolerated_faults(allowed, risk_of_each_bound(goal_));
      for (const uint32_t row : ranking.order) {
        const int label = rows_.known[open[row]];
        if (label != kNotAskedYet && is_fault(label, beliefs.pick(row).label)) --tolerated;
        if (tolerated < 0) passes[row] = false;
      }
    };
    cut(beliefs.by_sureness(), allowed_disagreements(), std::not_equal_to());
    for (const RecallPromise& promise : goal_.recalls) {
      const int64_t before = found_before[promise.label];
      cut(beliefs.by_absence_of(promise.label), allowed_misses(promise, audit, before, found_[promise.label] - before),
          [&](int label, int pick) { return label == promise.label && pick != label; });
    }
    result.audited_rows = audit.size;
    conclude(open, beliefs, passes, result);
    return result;
  }

  double expected_model_rows() const { return expected_model_rows_; }

 private:
  Rows usable_rows(bool only_open) const {
    Rows usable;
    for (uint32_t row = 0; row < rows_.known.size(); ++row) {
      if (rows_.has_features[row] && (!only_open || rows_.known[row] == kNotAskedYet)) usable.push_back(row);
    }
    return usable;
  }

  int64_t open_rows() const {
    return std::ssize(usable_rows(/*only_open=*/true)) + job_rows_ - std::ssize(rows_.known);
  }

  Rows shuffled(Rows rows, uint64_t purpose) const {
    const uint64_t key = random_bits(goal_.seed, purpose);
    for (size_t i = rows.size(); i > 1; --i) std::swap(rows[i - 1], rows[random_bits(key, i) % i]);
    return rows;
  }

  std::vector<int> ask(const Rows& asked) {
    std::vector<int> labels = rows_.ask(asked);
    for (size_t i = 0; i < asked.size(); ++i) {
      rows_.known[asked[i]] = labels[i];
      if (labels[i] >= 0) ++found_[labels[i]];
    }
    asked_ += std::ssize(asked);
    return labels;
  }

  int64_t allowed_disagreements() const { return whole_part((1 - goal_.agreement) * static_cast<double>(job_rows_)); }

  // Of the rows with a promised label, of which `known` were found before the audit and `audited` in it.
  int64_t allowed_misses(const RecallPromise& promise, const Audit& audit, int64_t known, int64_t audited) const {
    const int64_t fewest = known + audit.fewest_marked(audited, risk_of_each_bound(goal_));
    return whole_part((1 - promise.share) * static_cast<double>(fewest));
  }

  // For an audit that is unlucky in how many it finds, since one that proves too few lets no row pass.
  int64_t foreseen_misses(const Beliefs& beliefs, const Audit& audit, const RecallPromise& promise) const {
    const double usual =
        beliefs.total(promise.label) * static_cast<double>(audit.size) / static_cast<double>(beliefs.size());
    const int64_t audited = whole_part(std::max(usual - 2 * std::sqrt(usual), 0.0));
    return allowed_misses(promise, audit, found_[promise.label], audited);
  }

  // The rows that have to go to the large model if no label is to lose many of its own. Each stands for `weight` rows.
  Rows rare_label_suspects(const Beliefs& beliefs, double weight) const {
    Rows suspects;
    const auto misses = beliefs.near_misses();
    for (int label = 0; label < goal_.labels; ++label) {
      const double allowed = (1 - kUsualRecall) * (static_cast<double>(found_[label]) / weight + beliefs.total(label));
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

  // The cut varies with the sample, and with how wrong the belief is. `luck` is in standard deviations of that.
  Outlook foresee(const Beliefs& beliefs, const Audit& audit, const std::vector<std::pair<Ranking, int64_t>>& promises,
                  const Rows& suspects, double luck) const {
    constexpr double kBeliefVariance = 0.1;  // Of the logarithm of the number of faults.
    Outlook outlook{audit.size};
    std::vector<bool> is_doubtful(beliefs.size());
    const auto doubt = [&](uint32_t row) {
      if (!is_doubtful[row]) outlook.doubtful.push_back(row);
      is_doubtful[row] = true;
    };
    std::ranges::for_each(suspects, doubt);
    const auto rows = static_cast<double>(beliefs.size());
    for (const auto& [ranking, allowed] : promises) {
      const auto met = static_cast<double>(audit.tolerated_faults(allowed, risk_of_each_bound(goal_)) + 1);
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

  // A larger audit lets the cut come closer to what the promise allows. This takes the size that costs least in all.
  Outlook look_ahead(const Beliefs& beliefs) const {
    const int64_t population = open_rows();
    if (beliefs.size() == 0) return {.model_rows = static_cast<double>(population)};
    const double weight = static_cast<double>(population) / static_cast<double>(beliefs.size());
    std::vector<std::pair<Ranking, int64_t>> promises;
    promises.emplace_back(beliefs.by_sureness(), allowed_disagreements());
    for (const RecallPromise& promise : goal_.recalls) promises.emplace_back(beliefs.by_absence_of(promise.label), 0);
    const Rows suspects = rare_label_suspects(beliefs, weight);

    Outlook best{.model_rows = static_cast<double>(population)};
    // A belief that few rows are wrong must not make the audit tiny, as a cut that comes early is dear. And nothing is
    // gained by an audit larger than the best total so far.
    for (int64_t size = std::clamp<int64_t>(population / 25, 16, 600);
         static_cast<double>(size) < std::min(best.model_rows, 50'000.0); size += size / 4) {
      const Audit audit{population, size};
      for (size_t i = 0; i < goal_.recalls.size(); ++i)
        promises[i + 1].second = foreseen_misses(beliefs, audit, goal_.recalls[i]);
      const auto with = [&](double luck) { return foresee(beliefs, audit, promises, suspects, luck); };
      Outlook outlook = with(0.25);
      outlook.model_rows = (with(-1.25).model_rows + outlook.model_rows + with(1.25).model_rows) / 3;
      if (outlook.model_rows < best.model_rows) best = std::move(outlook);
    }
    return best;
  }

  // Only rows that are picked blindly show the mistakes that the head is sure of, and kinds of rows that it has not
  // met. A rare label may have several kinds, so it takes more of them.
  bool wants_blind_rows(const Beliefs& beliefs, size_t rounds) const {
    const auto is_rare = [&](int label) {
      return beliefs.total(label) * goal_.labels < 0.1 * static_cast<double>(beliefs.size());
    };
    const bool has_rare = std::ranges::any_of(std::views::iota(0, goal_.labels), is_rare) && goal_.labels < 20;
    const int64_t wanted = has_rare ? std::min<int64_t>(job_rows_ / 16, 1500) : std::min<int64_t>(job_rows_ / 40, 320);
    return std::cmp_less_equal(first_sample_size(goal_) + rounds * kBlindInRound, wanted);
  }

  // Places among the rows of `beliefs`, which are in random order. Empty once training is over.
  Rows next_round(const Beliefs& beliefs, const Outlook& outlook, const std::vector<double>& costs) const {
    constexpr size_t kPatience = 4;  // Rounds.
    const size_t size = std::min(std::max<size_t>(asked_ / 12, kFewestInRound), beliefs.size());
    const bool has_stalled = costs.size() > 2 * kPatience && costs.back() > 0.99 * costs[costs.size() - 1 - kPatience];
    const bool explores = wants_blind_rows(beliefs, costs.size());
    if ((has_stalled && !explores) || static_cast<size_t>(asked_) > kPoolRows / 2) return {};

    Rows round;
    const auto take = [&](uint32_t row) {
      if (std::ranges::count(round, row) == 0) round.push_back(row);
    };
    for (uint32_t row = 0; explores && row < std::min<size_t>(kBlindInRound, beliefs.size()); ++row) take(row);
    const size_t blind = round.size();
    const auto scarce = std::ranges::count_if(found_, [](int64_t count) { return count < kEnoughOfLabel; });
    // A label that no row has must not keep the search going for ever.
    if (scarce > 0 && static_cast<double>(asked_) < std::min(0.05 * static_cast<double>(job_rows_), 3000.0)) {
      const auto misses = beliefs.near_misses();
      const size_t each = std::max<size_t>(size / scarce / 2, 1);
      for (int label = 0; label < goal_.labels; ++label) {
        if (found_[label] >= kEnoughOfLabel) continue;
        for (uint32_t row = 0, left = each; row < beliefs.size() && left > 0; ++row) {
          if (found_[label] > 0 && beliefs.pick(row).label != label) continue;
          take(row);
          --left;
        }
        for (size_t i = 0; found_[label] > 0 && i < std::min(each, misses[label].size()); ++i)
          take(misses[label][i].second);
      }
    }
    // Its belief is worth little until it has been tried on some rows that it had not seen.
    const size_t doubtful =
        costs.size() < 3 || outlook.audit_rows == 0 ? size : std::min(outlook.doubtful.size(), size);
    if (doubtful < std::min(size, kFewestInRound) / 2) return round;
    const Ranking sureness = beliefs.by_sureness();
    for (size_t i = 0; i < doubtful; ++i)
      take(i % 2 == 1 && i / 2 < outlook.doubtful.size() ? outlook.doubtful[i / 2]
                                                         : sureness.order[beliefs.size() - 1 - i / 2]);
    for (size_t i = 0; round.size() < std::min(blind + doubtful, beliefs.size()); ++i)
      take(sureness.order[beliefs.size() - 1 - i]);
    return round;
  }

  void conclude(const Rows& open, const Beliefs& beliefs, const std::vector<bool>& passes,
                CascadeResult& result) const {
    std::vector<double> kept(found_.begin(), found_.end());
    double believed = 0;  // Disagreements among the audited rows that passed.
    int64_t picked = 0;
    for (size_t row = 0; row < open.size(); ++row) {
      const ProxyPick& pick = beliefs.pick(row);
      if (const int label = rows_.known[open[row]]; label != kNotAskedYet) {
        believed += passes[row] ? 1 - pick.confidence : 0;
        result.audit_disagreements += passes[row] && label != pick.label ? 1 : 0;
        continue;
      }
      kept[pick.label] += pick.confidence;
      if (passes[row]) result.picks[open[row]] = pick;
      picked += passes[row] ? 1 : 0;
    }
    result.allowed_disagreements = std::min(allowed_disagreements(), picked);
    if (picked == 0) result.reason = "the audit found the proxy wrong too often";

    // The audit says by how much the head misjudges itself.
    const double correction = (static_cast<double>(result.audit_disagreements) + 1) / (believed + 1);
    const auto misses = beliefs.near_misses();
    for (int label = 0; label < goal_.labels; ++label) {
      double missed = 0;
      for (const auto& [chance, row] : misses[label]) {
        if (rows_.known[open[row]] == kNotAskedYet) (passes[row] ? missed : kept[label]) += chance;
      }
      result.recalls.push_back(kept[label] >= 1 ? kept[label] / (kept[label] + missed * correction) : std::nan(""));
    }
  }

  const CascadeGoal& goal_;
  CascadeRows& rows_;
  const int64_t job_rows_;
  std::vector<int64_t> found_;  // For each label, the rows that are known to have it.
  int64_t asked_ = 0;
  double expected_model_rows_ = 0;
};

}  // namespace

bool is_too_small_for_cascade(const CascadeGoal& goal, int64_t rows, bool has_head) {
  const double smallest_audit = std::log(risk_of_each_bound(goal)) / std::log(goal.agreement);
  return static_cast<double>(rows) < 2 * (smallest_audit + static_cast<double>(has_head ? 0 : first_sample_size(goal)));
}

CascadeResult run_cascade(const CascadeGoal& goal, CascadeRows& rows, LinearHead head) {
  if (std::ranges::count(rows.has_features, true) == 0)
    return {.picks = std::vector<ProxyPick>(rows.known.size()),
            .head = std::move(head),
            .reason = "the proxy failed on every row"};
  Cascade cascade(goal, rows, std::ssize(rows.known));
  return cascade.certify(head.empty() ? cascade.train(SIZE_MAX) : std::move(head));
}

double estimate_cascade(const CascadeGoal& goal, CascadeRows& rows, int64_t job_rows, int most_asked) {
  if (is_too_small_for_cascade(goal, job_rows, /*has_head=*/false) || std::ranges::count(rows.has_features, true) == 0)
    return 1;
  Cascade cascade(goal, rows, job_rows);
  cascade.train(most_asked);
  return cascade.expected_model_rows() / static_cast<double>(job_rows);
}

}  // namespace millrace
