#include "job/runner.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <numeric>
#include <thread>
#include <utility>

#include "base/brief_lock.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/stopwatch.h"

namespace millrace {

// A row, from its start until this turn's model has nothing more to do for it.
struct Runner::Visit {
  PlannedRow row;
  std::atomic<int> awaited = 0;
  std::atomic<bool> has_failed = false;
  bool ends_with_these = false;  // Once the awaited answers are there, the row is finished.
  bool is_errand = false;        // It is for one answer that a cascade wants, and for no more of the row.
};

Runner::Runner(const JobSource& source, AnswerStore& store, Lookup lookup, Census census)
    : source_(source),
      store_(store),
      lookup_(lookup),
      efforts_(source.task->models().size()),
      is_pending_(std::move(census.is_pending)),
      progress_{.rows = source.rows.size(), .finished_rows = census.finished_rows, .failed_rows = census.failed_rows} {}

bool Runner::run(const RunControl& control, const AnswerSettings& settings, const std::function<void()>& begin) {
  control_ = &control;
  settings_ = settings;
  begin_ = begin;
  return std::ranges::all_of(source_.task->turns(), [&](const Turn& turn) {
    return turn.cascade ? take_cascade_turn(turn) : take_turn(turn.model);
  });
}

void Runner::turn_to(size_t model) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(model_, model) == model) return;
  answerer_.reset();
  progress_.passed_rows = progress_.finished_rows;
  progress_.share_done = 0;
  progress_.turn_usage = {};
  progress_.errand = {};
}

void Runner::start_loading() {
  if (loading_.valid() || answerer_) return;
  std::packaged_task open([open = control_->open, model = source_.task->models()[model_], settings = settings_] {
    return open(model, settings);
  });
  loading_ = open.get_future();
  control_->opens_at_once ? open() : std::thread(std::move(open)).detach();
}

bool Runner::await_answerer() {
  start_loading();
  if (!loading_.valid()) return true;
  while (loading_.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
    if (control_->should_stop()) return false;
  }
  std::shared_ptr<Answerer> answerer = loading_.get();
  source_.task->check(model_, *answerer);
  begin_();
  const std::scoped_lock lock(mutex_);
  answerer_ = std::move(answerer);
  ++progress_.turn;
  return true;
}

bool Runner::pump(size_t count, const std::function<void(size_t)>& start) {
  const Stopwatch running;
  double& seconds = efforts_[model_].seconds;
  const double seconds_before = seconds;
  Pump pump(*answerer_);
  pump_ = &pump;
  const bool is_done = pump.run(count, start, [&] {
    seconds = seconds_before + running.seconds();
    return control_->should_stop();
  });
  seconds = seconds_before + running.seconds();
  return is_done;
}

bool Runner::take_turn(size_t model) {
  turn_to(model);
  {
    const std::scoped_lock lock(mutex_);
    progress_.passed_rows = progress_.finished_rows;
  }
  const int64_t rows_to_pass = std::max<int64_t>(progress_.rows - progress_.finished_rows, 1);
  for (RowNumber first = 0; first < source_.rows.size(); first += kWindowRows) {
    const int64_t passed_before = progress_.passed_rows;
    const std::optional<std::vector<PlannedRow>> order = order_window(first);
    if (order && order->empty()) continue;
    if (!order || !await_answerer()) return false;
    const double work =
        std::transform_reduce(order->begin(), order->end(), 0.0, std::plus(), std::mem_fn(&PlannedRow::work));
    share_of_work_ = static_cast<double>(std::ssize(*order) + progress_.passed_rows - passed_before) /
                     static_cast<double>(rows_to_pass) / work;
    if (!pump(order->size(), [&](size_t place) { advance(std::make_shared<Visit>((*order)[place])); })) return false;
  }
  return true;
}

bool Runner::take_cascade_turn(const Turn& turn) {
  if (!lookup_.starts_cascades) return true;
  const std::optional<CascadeWork> work = decide_cascade(source_, *turn.cascade, store_, lookup_,
                                                         std::bind_front(&Runner::obtain, this, turn.model), begin_);
  if (work) cascades_.emplace_back(turn.model, *work);
  const std::scoped_lock lock(mutex_);
  progress_.errand = {};
  return work.has_value();
}

bool Runner::obtain(size_t teacher, size_t model, size_t count, const std::function<Need(size_t)>& need_at) {
  size_t first = 0;
  while (first < count && store_.find(need_at(first).key, lookup_)) ++first;
  if (first == count) return !control_->should_stop();
  turn_to(model);
  if (!await_answerer()) return false;
  {
    const std::scoped_lock lock(mutex_);
    const Errand::Kind kind = model == teacher ? Errand::Kind::teacher : Errand::Kind::proxy;
    if (progress_.errand.kind != kind) progress_.errand = {kind};
    if (model != teacher) progress_.errand.wanted += static_cast<int64_t>(count - first);
  }
  return pump(count - first, [&](size_t at) {
    const auto visit = std::make_shared<Visit>();
    visit->is_errand = true;
    ask(need_at(first + at), visit);
    const std::scoped_lock lock(mutex_);
    progress_.passed_rows = std::min(progress_.passed_rows + 1, progress_.rows);
  });
}

std::optional<std::vector<PlannedRow>> Runner::order_window(RowNumber first) {
  const Stopwatch ordering;
  const RowNumber end = std::min<uint64_t>(uint64_t{first} + kWindowRows, source_.rows.size());
  std::optional<Progress> bar;
  if (!answerer_) bar.emplace("Planning", end - first, "rows");
  std::optional<RowNumber> first_blank;
  const auto trace = [&](RowNumber index, Trail& trail) {
    trail = {.store = &store_, .lookup = lookup_};
    if (is_pending_[index]) source_.task->trace(source_.rows[index], trail);
  };
  const auto note = [&](RowNumber index, const Trail& trail, bool is_planned) {
    if (bar && index % 1024 == 0) bar->set_done(index - first);
    if (is_planned) start_loading();  // While the rest are put in order.
    if (is_planned && trail.is_blank && blank_rows_++ == 0) first_blank = source_.rows[index];
    if (is_planned || !is_pending_[index]) return;
    const std::scoped_lock lock(mutex_);
    ++progress_.passed_rows;
    if (trail.needs.empty()) finish_row(index, trail.error.has_value());
  };
  auto order =
      order_rows(source_, {first, end, model_, source_.spec.output == "-", trace, note, control_->should_stop});
  if (first_blank) {
    log_warning("the prompt's columns are empty in {} of the rows (the first at {}). They are run as they are.",
                format_count(blank_rows_), source_.input.place(*first_blank));
  }
  ordering_seconds_ += ordering.seconds();
  return order;
}

void Runner::advance(const VisitPtr& visit) {
  Trail trail{.store = &store_, .lookup = lookup_};
  source_.task->trace(source_.rows[visit->row.index], trail);
  const size_t for_others = std::erase_if(trail.needs, [this](const Need& need) { return need.model != model_; });
  if (trail.needs.empty()) return leave(*visit, for_others == 0, trail.error.has_value());
  visit->ends_with_these = for_others == 0 && !trail.may_need_more;
  visit->has_failed = trail.error.has_value();
  visit->awaited = static_cast<int>(trail.needs.size());
  for (Need& need : trail.needs) ask(std::move(need), visit);
}

void Runner::ask(Need need, const VisitPtr& visit) {
  const Digest flight{need.key.question.high ^ checksum_of(need.key.overflow, need.key.limit), need.key.question.low};
  {
    Flights& flights = flights_with(flight);
    const std::unique_lock lock = brief_lock(flights.mutex);
    std::vector<VisitPtr>& waiting = flights.waiting[flight];
    waiting.push_back(visit);
    if (waiting.size() > 1) return;
  }
  // An equal question may have been answered since the row was traced.
  if (const std::optional<StoredAnswer> stored = store_.find(need.key, lookup_))
    return land(flight, stored->answer.error.has_value());
  pump_->ask(std::move(need.inquiry), [this, flight, key = std::move(need.key)](const Answer& answer) {
    throw_if_fatal(answer);
    store_.add(key, answer);
    {
      const std::unique_lock lock = brief_lock(mutex_);
      ++progress_.new_answers;
      ++efforts_[model_].answers;
      progress_.usage += answer.usage;
      progress_.turn_usage += answer.usage;
    }
    land(flight, answer.error.has_value());
  });
}

void Runner::land(Digest flight, bool has_failed) {
  Flights& flights = flights_with(flight);
  std::unique_lock lock = brief_lock(flights.mutex);
  const auto waiting = flights.waiting.extract(flight);
  lock.unlock();
  for (const VisitPtr& visit : waiting.mapped()) {
    if (has_failed) visit->has_failed = true;
    if (visit->is_errand) {
      const std::scoped_lock counting(mutex_);
      ++progress_.errand.answers;
    }
    if (visit->is_errand || --visit->awaited > 0) continue;
    visit->ends_with_these ? leave(*visit, true, visit->has_failed) : advance(visit);
  }
}

void Runner::leave(const Visit& visit, bool is_finished, bool has_failed) {
  const std::unique_lock lock = brief_lock(mutex_);
  ++progress_.passed_rows;
  progress_.share_done += visit.row.work * share_of_work_;
  if (is_finished) finish_row(visit.row.index, has_failed);
}

// With the mutex held.
void Runner::finish_row(RowNumber index, bool has_failed) {
  is_pending_[index] = false;
  ++progress_.finished_rows;
  progress_.failed_rows += has_failed ? 1 : 0;
}

double Runner::running_seconds() const {
  return std::transform_reduce(efforts_.begin(), efforts_.end(), 0.0, std::plus(), std::mem_fn(&Effort::seconds));
}

double Runner::fit_seconds() const {
  double seconds = 0;
  for (const auto& [model, work] : cascades_) seconds += work.fit_seconds;
  return seconds;
}

std::optional<double> Runner::saved_seconds() const {
  std::optional<double> saved;
  for (const auto& [model, work] : cascades_) {
    const Effort& effort = efforts_[model];
    if (effort.answers == 0 || work.proxy_rows == 0) continue;
    const double spared = static_cast<double>(work.proxy_rows) * effort.seconds / static_cast<double>(effort.answers);
    saved = saved.value_or(0) + spared - work.proxy_seconds - work.fit_seconds;
  }
  return saved;
}

JobProgress Runner::progress() const {
  const std::scoped_lock lock(mutex_);
  JobProgress progress = progress_;
  if (answerer_) progress.activity = answerer_->activity();
  return progress;
}

}  // namespace millrace
