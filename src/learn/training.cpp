#include "learn/training.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "learn/blocks.h"

namespace millrace {
namespace {

constexpr size_t kFewestInRound = 50;
constexpr uint32_t kBlindInRound = 40;
constexpr size_t kCandidates = 3;  // For each doubtful row of a round.
constexpr size_t kCalibratingRows = 1500;
constexpr int kEnoughOfLabel = 12;  // Examples. Training seeks out the labels that have fewer.
constexpr size_t kPatience = 4;     // The rounds over which a round's saving is averaged.

// Many labels are as a rule topics, and dear to fit.
bool has_few_labels(const CascadeGoal& goal) { return goal.labels < 20; }

// Each fit starts where the last one ended, so where steps are dear it can do with fewer.
int fit_steps(const CascadeGoal& goal) { return has_few_labels(goal) ? 25 : 12; }

class Training {
 public:
  Training(Ledger& ledger, RowList pool, FeatureRows features)
      : ledger_(ledger),
        pool_(std::move(pool)),
        features_(std::move(features)),
        fitter_(features_, ledger.goal.labels) {
    for (uint32_t place = 0; place < pool_.size(); ++place) {
      const int label = ledger.rows.known[pool_[place]];
      if (label == kNotAskedYet) open_.push_back(place);
      if (label >= 0 && static_cast<size_t>(fitter_.examples()) < kPoolRows / 4) fitter_.add(features_[place], label);
    }
  }

  TrainedHead run(size_t most_asked) && {
    RowList round(std::min({first_sample_size(ledger_.goal), open_.size(), most_asked}));
    std::iota(round.begin(), round.end(), 0);
    result_.costs = ledger_.rows.costs(learn_from(round));
    while (true) {
      const Beliefs beliefs = refit();
      result_.outlook = look_ahead(ledger_, beliefs, ledger_.open_job_rows());
      totals_.push_back(static_cast<double>(ledger_.asked) + result_.outlook.model_rows);
      round = next_round(beliefs);
      round.resize(std::min(round.size(), most_asked - ledger_.asked));
      if (round.empty()) return std::move(result_);
      learn_from(round);
    }
  }

 private:
  // `round` holds places in `open_`. Returns their rows.
  RowList learn_from(const RowList& round) {
    RowList asked;
    for (const uint32_t at : round) asked.push_back(pool_[open_[at]]);
    const std::vector<int> labels = ledger_.ask(asked);
    for (size_t i = 0; i < round.size(); ++i) {
      if (labels[i] == kNoLabel) continue;
      fitter_.add(features_[open_[round[i]]], labels[i]);
      if (result_.head.empty()) continue;
      foreseen_.add(logits_[open_[round[i]]]);
      outcomes_.push_back(labels[i]);
    }
    const auto outdated = std::ssize(outcomes_) - static_cast<int64_t>(std::min(outcomes_.size(), kCalibratingRows));
    outcomes_.erase(outcomes_.begin(), outcomes_.begin() + outdated);
    foreseen_.values.erase(foreseen_.values.begin(), foreseen_.values.begin() + outdated * foreseen_.width);
    std::erase_if(open_, [&](uint32_t place) { return ledger_.rows.known[pool_[place]] != kNotAskedYet; });
    return asked;
  }

  Beliefs refit() {
    result_.head.linear = fitter_.fit(fit_steps(ledger_.goal));
    logits_ = result_.head.linear.logits(features_);
    const float scale = best_logit_scale(foreseen_, outcomes_);
    result_.head.linear.scale(scale);
    FeatureRows scaled{logits_.width, std::vector<float>(open_.size() * logits_.width)};
    in_blocks(std::ssize(open_), 512, [&](int64_t first, int64_t count) {
      for (auto row = static_cast<int>(first); row < first + count; ++row)
        std::ranges::transform(logits_[open_[row]], scaled[row].begin(), [&](float logit) { return logit * scale; });
    });
    Beliefs beliefs(ledger_.goal.labels);
    beliefs.add(std::move(scaled));
    return beliefs;
  }

  // Whether a round of `size` rows is expected to spare the large model more than its fitting costs.
  bool pays(size_t size) const {
    const size_t rounds = std::min(kPatience, totals_.size() - 1);
    const double usual =
        rounds == 0 ? 0 : (totals_.rbegin()[static_cast<int>(rounds)] - totals_.back()) / static_cast<double>(rounds);
    // The first forecasts say little. Until they do, each row is taken to spare another.
    const double saving = totals_.size() > 2 * kPatience ? usual - 0.01 / kPatience * totals_.back()
                                                         : std::max(usual, static_cast<double>(size));
    const double passes = 2.0 * fit_steps(ledger_.goal) * fitter_.examples() + features_.rows();
    return saving > passes * features_.width * ledger_.goal.labels * result_.costs.multiply;
  }

  // Only rows that are picked blindly show the mistakes that the head is sure of, and kinds of rows that it has not
  // met. A rare label may have several kinds, so it takes more of them.
  bool wants_blind_rows(const Beliefs& beliefs) const {
    const int labels = ledger_.goal.labels;
    const auto is_rare = [&](int label) {
      return beliefs.total(label) * labels < 0.1 * static_cast<double>(beliefs.size());
    };
    const bool has_rare = std::ranges::any_of(std::views::iota(0, labels), is_rare) && has_few_labels(ledger_.goal);
    const int64_t rows = ledger_.job_rows;
    const int64_t wanted = has_rare ? std::min<int64_t>(rows / 16, 1500) : std::min<int64_t>(rows / 40, 320);
    return std::cmp_less_equal(first_sample_size(ledger_.goal) + totals_.size() * kBlindInRound, wanted);
  }

  // Calls `take` for about `size` rows that may have the labels which are still scarce.
  void seek_scarce_labels(const Beliefs& beliefs, size_t size, const auto& take) const {
    const std::vector<int64_t>& found = ledger_.found;
    const auto scarce = std::ranges::count_if(found, [](int64_t count) { return count < kEnoughOfLabel; });
    // A label that no row has must not keep the search going for ever.
    if (scarce == 0 || ledger_.asked >= std::min<int64_t>(ledger_.job_rows / 20, 3000)) return;
    const auto misses = beliefs.near_misses();
    const size_t each = std::max<size_t>(size / scarce / 2, 1);
    for (int label = 0; label < ledger_.goal.labels; ++label) {
      if (found[label] >= kEnoughOfLabel) continue;
      for (uint32_t row = 0, left = each; row < beliefs.size() && left > 0; ++row) {
        if (found[label] > 0 && beliefs.pick(row).label != label) continue;
        take(row);
        --left;
      }
      for (size_t i = 0; found[label] > 0 && i < std::min(each, misses[label].size()); ++i)
        take(misses[label][i].second);
    }
  }

  // The least sure rows are often alike, and one answer would settle several. So these are `count` unlike ones from
  // more candidates, which are by turns the least sure rows and those that some promise or rare label doubts.
  RowList varied_doubts(const Beliefs& beliefs, size_t count) const {
    const RowList& doubted = result_.outlook.doubtful;
    const Ranking sureness = beliefs.by_sureness();
    RowList candidates;
    FeatureRows features;
    std::vector<bool> is_candidate(beliefs.size());
    const auto consider = [&](uint32_t row) {
      if (is_candidate[row]) return;
      is_candidate[row] = true;
      candidates.push_back(row);
      features.add(features_[open_[row]]);
    };
    for (size_t i = 0; i < beliefs.size() && candidates.size() < kCandidates * count; ++i) {
      consider(sureness.order[beliefs.size() - 1 - i]);
      if (i < doubted.size()) consider(doubted[i]);
    }
    RowList chosen;
    for (const int place : spread_out(features, static_cast<int>(count))) chosen.push_back(candidates[place]);
    return chosen;
  }

  // Places in `open_`. Empty once training is over.
  RowList next_round(const Beliefs& beliefs) const {
    const Outlook& outlook = result_.outlook;
    const size_t size = std::min(std::max<size_t>(ledger_.asked / 12, kFewestInRound), beliefs.size());
    const bool explores = wants_blind_rows(beliefs);
    if ((!pays(size) && !explores) || static_cast<size_t>(ledger_.asked) > kPoolRows / 2) return {};

    RowList round;
    const auto take = [&](uint32_t row) {
      if (std::ranges::count(round, row) == 0) round.push_back(row);
    };
    for (uint32_t row = 0; explores && row < std::min<size_t>(kBlindInRound, beliefs.size()); ++row) take(row);
    seek_scarce_labels(beliefs, size, take);
    // Its belief is worth little until it has been tried on some rows that it had not seen.
    const bool trusts_outlook = totals_.size() >= 3 && outlook.audit_rows > 0;
    // Rows that add little to the examples teach little. They wait for the audit, which may show them to be needless.
    if (trusts_outlook && outlook.doubtful.size() < static_cast<size_t>(ledger_.asked) / 2) return round;
    const size_t doubtful = trusts_outlook ? std::min(outlook.doubtful.size(), size) : size;
    std::ranges::for_each(varied_doubts(beliefs, doubtful), take);
    return round;
  }

  Ledger& ledger_;
  const RowList pool_;
  const FeatureRows features_;  // Of the pool.
  HeadFitter fitter_;
  RowList open_;                // Places in the pool, in random order. Beliefs are about these.
  FeatureRows logits_;          // Of the pool, by the last head before it was scaled.
  FeatureRows foreseen_;        // The logits of the rows that were asked about, by heads that had not seen them,
  std::vector<int> outcomes_;   // and their labels.
  std::vector<double> totals_;  // After each round: the rows that the large model was expected to get in all.
  TrainedHead result_;
};

}  // namespace

size_t first_sample_size(const CascadeGoal& goal) { return std::max(4 * goal.labels, 150); }

TrainedHead train_head(Ledger& ledger, size_t most_asked) {
  RowList pool = ledger.shuffled(ledger.rows.known.size(), 0);
  pool.resize(std::min(pool.size(), kPoolRows));
  pool = ledger.rows.run_proxy(std::move(pool));
  if (pool.empty()) return {};
  FeatureRows features = ledger.rows.features(pool);
  Landmarks landmarks = ledger.rows.has_embeddings ? Landmarks(features, has_few_labels(ledger.goal)) : Landmarks();
  TrainedHead trained = Training(ledger, std::move(pool), landmarks.apply(std::move(features))).run(most_asked);
  trained.head.landmarks = std::move(landmarks);
  return trained;
}

}  // namespace millrace
