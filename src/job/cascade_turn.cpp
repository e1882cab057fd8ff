#include "job/cascade_turn.h"

#include <algorithm>
#include <iterator>

#include "ask/labels.h"
#include "base/arithmetic.h"
#include "base/decimal.h"
#include "base/json.h"
#include "base/stopwatch.h"
#include "engine/runtime.h"

namespace millrace {
namespace {

constexpr int64_t kPilotRows = 3000;
constexpr int kPilotQuestions = 500;

// Roughly how many times faster than the fitting an engine multiplies.
constexpr double kCpuLeadOverFitting = 4;
constexpr double kGpuLeadOverFitting = 1000;

struct JobStopped : std::exception {};

// For each row. What the cache held of a row depends on when the job was started and stopped, so every row counts as
// having found there what nine in ten did.
double computed_tokens(std::vector<Usage> usages) {
  if (usages.empty()) return 0;
  std::ranges::sort(usages, {}, &Usage::cached_tokens);
  int64_t tokens = 0;
  for (const Usage& usage : usages) tokens += usage.prompt_tokens + usage.output_tokens;
  const Usage& usual = usages[usages.size() / 10];
  return static_cast<double>(tokens) / static_cast<double>(usages.size()) - static_cast<double>(usual.cached_tokens);
}

// Each set of rows that is added gets a share of the risk, and all the shares there can ever be add up to 1.
double share_of_risk(int earlier_audits) {
  return earlier_audits == 0 ? 0.9 : 0.1 / (earlier_audits * (earlier_audits + 1.0));
}

// The rows of a job that have no verdict yet.
class OpenRows final : public CascadeRows {
 public:
  // Only the answers that lie before `known_before` count as known, so that a run which resumes decides as before.
  OpenRows(const JobSource& source, const SelectedRows& among, size_t column, const AnswerStore& store,
           const Lookup& lookup, uint64_t known_before, Obtain obtain)
      : source_(source),
        column_(column),
        store_(store),
        lookup_(lookup),
        obtain_(std::move(obtain)),
        labels_(source.spec.columns[column].question.labels) {
    has_embeddings = !source.spec.columns[column].cascade->proxy_chats;
    Lookup earlier = lookup;
    earlier.ceiling = known_before;
    const auto look = [&](RowNumber index) -> std::optional<int> {
      const std::optional<CascadeStep> step = step_of(among[index]);
      return step && !step->has_verdict ? std::optional(label_in(store.find(step->model.key, earlier))) : std::nullopt;
    };
    source.sweep(among, 0, among.size(), look, [&](RowNumber index, std::optional<int> label) {
      if (!label) return;
      rows_.push_back(among[index]);
      known.push_back(*label);
    });
  }

  std::vector<uint32_t> run_proxy(std::vector<uint32_t> rows) override {
    vectors_.resize(rows_.size(), kUnread);
    std::vector<uint32_t> unread;
    std::ranges::copy_if(rows, std::back_inserter(unread), [&](uint32_t row) { return vectors_[row] == kUnread; });
    std::ranges::sort(unread);
    const Stopwatch reading;
    run(unread.size(), [&](size_t i) { return step_at(unread[i]).proxy; });
    JobSource::in_parallel(unread.size(), [&](RowNumber i) {
      const std::optional<StoredAnswer> stored = store_.find(step_at(unread[i]).proxy.key, lookup_);
      vectors_[unread[i]] = stored && !stored->answer.error ? stored->offset : kNoVector;
    });
    proxy_seconds += reading.seconds();
    std::erase_if(rows, [&](uint32_t row) { return vectors_[row] == kNoVector; });
    return rows;
  }

  FeatureRows features(std::span<const uint32_t> rows) const override {
    std::vector<std::vector<float>> vectors(rows.size());
    JobSource::in_parallel(rows.size(), [&](RowNumber i) {
      vectors[i] = std::get<std::vector<float>>(store_.read(vectors_[rows[i]]).value);
    });
    FeatureRows features;
    for (std::vector<float>& vector : vectors) features.add(std::exchange(vector, {}));
    return features;
  }

  std::vector<int> ask(std::span<const uint32_t> rows) override {
    const Stopwatch asking;
    run(rows.size(), [&](size_t i) { return step_at(rows[i]).model; });
    model_seconds += asking.seconds();
    std::vector<int> labels;
    for (const uint32_t row : rows) labels.push_back(label_in(store_.find(step_at(row).model.key, lookup_)));
    return labels;
  }

  CascadeCosts costs(std::span<const uint32_t> rows) const override {
    const ColumnSpec& column = source_.spec.columns[column_];
    if (column.model.server || source_.spec.runs_elsewhere) return {};
    const auto tokens_of = [&](Need CascadeStep::* need) {
      std::vector<Usage> usages;
      for (const uint32_t row : rows) {
        const std::optional<StoredAnswer> stored = store_.find((step_at(row).*need).key, lookup_);
        if (stored && !stored->answer.error) usages.push_back(stored->answer.usage);
      }
      return computed_tokens(std::move(usages));
    };
    const TokenWork model = token_work(column.model.engine);
    const double model_row = tokens_of(&CascadeStep::model) * model.multiplies;
    if (model_row <= 0) return {};
    const double proxy_row = tokens_of(&CascadeStep::proxy) * token_work(column.cascade->proxy.engine).multiplies;
    return {proxy_row / model_row, (model.is_on_gpu ? kGpuLeadOverFitting : kCpuLeadOverFitting) / model_row};
  }

  // A row that is equal to one which the large model has answered takes that answer.
  void store_verdicts(std::span<const ProxyPick> picks, AnswerStore& store) const {
    const std::vector<Label>& labels = source_.spec.columns[column_].question.labels;
    JobSource::in_parallel(rows_.size(), [&](RowNumber row) {
      const CascadeStep step = step_at(row);
      const ProxyPick& pick = picks[row];
      const bool is_proxys = pick.label != kNoLabel && !store.find(step.model.key, lookup_);
      store.add(step.verdict,
                is_proxys ? Answer{labels[pick.label].name, shortest_decimal(pick.confidence)} : Answer{std::string()});
    });
  }

  double proxy_seconds = 0;
  double model_seconds = 0;

 private:
  static constexpr uint64_t kNoVector = 0;
  static constexpr uint64_t kUnread = UINT64_MAX;

  std::optional<CascadeStep> step_of(RowNumber row) const {
    Trail trail{.store = &store_, .lookup = lookup_, .watched_column = column_};
    source_.task->trace(row, trail);
    return std::move(trail.watched);
  }

  CascadeStep step_at(size_t row) const { return step_of(rows_[row]).value(); }

  int label_in(const std::optional<StoredAnswer>& stored) const {
    return !stored ? kNotAskedYet : stored->answer.error ? kNoLabel : labels_.find(answer_text(stored->answer));
  }

  void run(size_t count, const std::function<Need(size_t)>& need_at) {
    if (count > 0 && !obtain_(need_at(0).model, count, need_at)) throw JobStopped();
  }

  const JobSource& source_;
  size_t column_;
  const AnswerStore& store_;
  Lookup lookup_;
  Obtain obtain_;
  LabelFinder labels_;
  std::vector<RowNumber> rows_;
  std::vector<uint64_t> vectors_;  // Where each row's lies in the journal.
};

CascadeGoal goal_of(const JobSource& source, size_t column, const CascadeRecord& before) {
  const ColumnSpec& spec = source.spec.columns[column];
  CascadeGoal goal = spec.cascade->goal;
  goal.risk *= share_of_risk(before.audits) / source.spec.selection.shard.count;
  goal.seed = random_bits(random_bits(spec.model.engine.seed, before.audits), source.spec.selection.shard.index);
  return goal;
}

}  // namespace

std::optional<CascadeWork> decide_cascade(const JobSource& source, size_t column, AnswerStore& store,
                                          const Lookup& lookup, const Obtain& obtain,
                                          const std::function<void()>& begin) {
  CascadeWork work;
  const std::string key = source.task->cascade_key(column);
  const CascadeRecord* last = store.history().cascade(key, lookup.floor, lookup.ceiling);
  CascadeRecord record = last != nullptr ? *last : CascadeRecord{key};
  if (record.offset < lookup.verdicts_floor) record = {.key = key, .head = record.head, .head_rows = record.head_rows};

  const uint64_t known_before = record.begun_at.value_or(store.size());
  OpenRows rows(source, source.rows, column, store, lookup, known_before, obtain);
  const int64_t count = std::ssize(rows.known);
  const int64_t unanswered = std::ranges::count(rows.known, kNotAskedYet);
  if (unanswered == 0) return work;
  begin();

  const CascadeGoal goal = goal_of(source, column, record);
  // A head from a much smaller job would be a poor one for this.
  const bool keeps_head = record.head && count <= 2 * record.head_rows;
  CascadeResult result{.picks = std::vector<ProxyPick>(count),
                       .reason = "there are too few rows to train and audit a proxy"};
  if (!is_too_small_for_cascade(goal, unanswered, keeps_head)) {
    try {
      record.begun_at = known_before;
      store.note(cascade_record(record, /*with_head=*/false));
      const Stopwatch deciding;
      result =
          run_cascade(goal, rows,
                      keeps_head ? CascadeHead{Landmarks(record.head->landmarks), {goal.labels, record.head->weights}}
                                 : CascadeHead{});
      work.proxy_seconds = rows.proxy_seconds;
      work.fit_seconds = deciding.seconds() - rows.proxy_seconds - rows.model_seconds;
    } catch (const JobStopped&) {
      return std::nullopt;
    }
  }
  const bool has_new_head = !keeps_head && !result.head.empty();
  if (has_new_head) {
    record.head =
        std::make_shared<StoredHead>(StoredHead{result.head.linear.weights(), result.head.landmarks.values()});
    record.head_rows = count;
  }

  const uint64_t first = store.size();
  rows.store_verdicts(result.picks, store);
  record.verdicts.emplace_back(first, store.size());
  record.begun_at.reset();
  record.rows += count;
  record.allowed_disagreements += result.allowed_disagreements;
  record.audits += result.audited_rows > 0 ? 1 : 0;
  record.training_rows = result.training_rows;
  record.audited_rows = result.audited_rows;
  if (!result.recalls.empty()) record.recalls = result.recalls;
  record.reason = result.reason;
  store.note(cascade_record(record, has_new_head));
  work.proxy_rows = count - std::ranges::count(result.picks, kNoLabel, &ProxyPick::label);
  return work;
}

bool has_lost_certified_rows(const JobSource& source, const AnswerStore& store, const Lookup& lookup) {
  for (size_t column = 0; column < source.spec.columns.size(); ++column) {
    if (!source.spec.columns[column].cascade) continue;
    const CascadeRecord* record =
        store.history().cascade(source.task->cascade_key(column), lookup.floor, lookup.ceiling);
    if (record == nullptr || record->allowed_disagreements == 0) continue;
    int64_t rows = 0;
    const auto look = [&](RowNumber index) {
      Trail trail{.store = &store, .lookup = lookup, .watched_column = column};
      source.task->trace(source.rows[index], trail);
      return trail.watched && trail.watched->has_verdict ? 1 : 0;
    };
    source.sweep(source.rows, 0, source.rows.size(), look, [&](RowNumber, int has_verdict) { rows += has_verdict; });
    if (rows < record->rows) return true;
  }
  return false;
}

double pilot_cascade(const JobSource& source, size_t column, AnswerStore& store, const Obtain& obtain) {
  const CascadeGoal goal = goal_of(source, column, {});
  if (is_too_small_for_cascade(goal, source.rows.size(), /*has_head=*/false)) return 1;
  const SelectedRows sample(source.input.rows(), {source.spec.selection.limit, kPilotRows}, goal.seed);
  OpenRows rows(source, sample, column, store, {}, 0, obtain);
  if (rows.known.empty()) return 1;
  const int64_t job_rows = int64_t{source.rows.size()} * std::ssize(rows.known) / sample.size();
  return estimate_cascade(goal, rows, std::max<int64_t>(job_rows, std::ssize(rows.known)), kPilotQuestions);
}

}  // namespace millrace
