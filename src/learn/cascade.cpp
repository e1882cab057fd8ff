#include "learn/cascade.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "learn/recalls.h"
#include "learn/training.h"

namespace millrace {
namespace {

constexpr size_t kScoredAtOnce = 4096;

// In a larger job the proxy reads only the pool at first, and the rest once that is known to pay. In a smaller one,
// loading both models a second time would cost more than it could spare.
constexpr size_t kMostRowsReadAhead = 5 * kPoolRows;

constexpr const char* kProxyFailed = "the proxy failed on every row";
constexpr const char* kNothingLearnt = "the proxy could not learn the model's labels well enough";

void conclude(const Ledger& ledger, const RowList& open, const Beliefs& beliefs, const std::vector<bool>& passes,
              CascadeResult& result) {
  int64_t picked = 0;
  for (size_t row = 0; row < open.size(); ++row) {
    if (!passes[row] || ledger.rows.known[open[row]] != kNotAskedYet) continue;
    result.picks[open[row]] = beliefs.pick(row);
    ++picked;
  }
  result.allowed_disagreements = std::min(ledger.allowed_disagreements(), picked);
  if (picked == 0) result.reason = "the audit found the proxy wrong too often";
  result.recalls = estimate_recalls(ledger, open, beliefs, passes);
}

void certify(Ledger& ledger, CascadeResult& result) {
  const RowList open = ledger.rows.run_proxy(ledger.open_rows());
  Beliefs beliefs(ledger.goal.labels);
  for (size_t first = 0; first < open.size(); first += kScoredAtOnce) {
    const auto some = std::span(open).subspan(first, std::min(kScoredAtOnce, open.size() - first));
    beliefs.add(result.head.linear.logits(result.head.landmarks.apply(ledger.rows.features(some))));
  }
  const Outlook outlook = look_ahead(ledger, beliefs, std::ssize(open));
  if (open.empty() || outlook.is_hopeless()) {
    result.reason = open.empty() && ledger.open_job_rows() > 0 ? kProxyFailed : kNothingLearnt;
    return;
  }

  // Everything but where each ranking is cut is fixed by now, before the sample is drawn.
  std::vector<bool> is_ranked(open.size(), true);
  for (const uint32_t row : rare_label_suspects(ledger, beliefs, 1)) is_ranked[row] = false;
  std::vector<bool> passes = is_ranked;
  const std::vector<int64_t> found_before = ledger.found;
  RowList sample = ledger.shuffled(open.size(), 1);
  sample.resize(outlook.audit_rows);
  for (uint32_t& row : sample) row = open[row];
  ledger.ask(sample);

  const Audit audit{std::ssize(open), outlook.audit_rows};
  const auto cut = [&](const Ranking& ranking, int64_t allowed, const auto& is_fault) {
    int64_t tolerated = audit.tolerated_faults(allowed, risk_of_each_bound(ledger.goal));
    for (const uint32_t row : ranking.order) {
      const int label = ledger.rows.known[open[row]];
      if (is_ranked[row] && label != kNotAskedYet && is_fault(label, beliefs.pick(row).label)) --tolerated;
      if (tolerated < 0) passes[row] = false;
    }
  };
  cut(beliefs.by_sureness(), ledger.allowed_disagreements(), std::not_equal_to());
  for (const RecallPromise& promise : ledger.goal.recalls) {
    const int64_t before = found_before[promise.label];
    cut(beliefs.by_absence_of(promise.label),
        ledger.allowed_misses(promise, audit, before, ledger.found[promise.label] - before),
        [&](int label, int pick) { return label == promise.label && pick != label; });
  }
  result.audited_rows = audit.size;
  conclude(ledger, open, beliefs, passes, result);
}

// Why the proxy is not to read the rows that it has not yet, if so.
std::string reason_to_stop(const TrainedHead& trained, int64_t job_rows) {
  if (trained.head.empty()) return kProxyFailed;
  if (std::cmp_less_equal(job_rows, kMostRowsReadAhead)) return "";
  if (trained.outlook.is_hopeless()) return kNothingLearnt;
  const double spared = static_cast<double>(trained.outlook.open_rows) - trained.outlook.model_rows;
  const double unread = static_cast<double>(job_rows) - kPoolRows;
  const auto multiplies = trained.head.landmarks.multiplies() + std::ssize(trained.head.linear.weights());
  const double row_cost = trained.costs.proxy_row + static_cast<double>(multiplies) * trained.costs.multiply;
  return unread * row_cost >= spared ? "the proxy would cost more than it saves" : "";
}

}  // namespace

bool is_too_small_for_cascade(const CascadeGoal& goal, int64_t rows, bool has_head) {
  const double smallest_audit = std::log(risk_of_each_bound(goal)) / std::log(goal.agreement);
  return static_cast<double>(rows) < 2 * (smallest_audit + static_cast<double>(has_head ? 0 : first_sample_size(goal)));
}

CascadeResult run_cascade(const CascadeGoal& goal, CascadeRows& rows, CascadeHead head) {
  Ledger ledger(goal, rows, std::ssize(rows.known));
  CascadeResult result{.picks = std::vector<ProxyPick>(rows.known.size()), .head = std::move(head)};
  if (result.head.empty()) {
    if (rows.known.size() <= kMostRowsReadAhead) rows.run_proxy(ledger.open_rows());
    TrainedHead trained = train_head(ledger, SIZE_MAX);
    result.training_rows = ledger.asked;
    result.reason = reason_to_stop(trained, ledger.job_rows);
    if (!result.reason.empty()) return result;
    result.head = std::move(trained.head);
  }
  certify(ledger, result);
  return result;
}

double estimate_cascade(const CascadeGoal& goal, CascadeRows& rows, int64_t job_rows, int most_asked) {
  if (is_too_small_for_cascade(goal, job_rows, /*has_head=*/false)) return 1;
  Ledger ledger(goal, rows, job_rows);
  const TrainedHead trained = train_head(ledger, most_asked);
  if (!reason_to_stop(trained, job_rows).empty()) return 1;
  return 1 -
         (static_cast<double>(trained.outlook.open_rows) - trained.outlook.model_rows) / static_cast<double>(job_rows);
}

}  // namespace millrace
