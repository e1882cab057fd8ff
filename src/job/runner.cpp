#include "job/runner.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <numeric>
#include <thread>
#include <utility>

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
};

Runner::Runner(const JobSource& source, AnswerStore& store, Lookup lookup, Census census)
    : source_(source),
      store_(store),
      lookup_(lookup),
      is_pending_(std::move(census.is_pending)),
      progress_{.rows = source.rows.size(), .finished_rows = census.finished_rows, .failed_rows = census.failed_rows} {}

bool Runner::run(const RunControl& control, const AnswerSettings& settings, const std::function<void()>& begin) {
  return std::ranges::all_of(source_.task->model_turns(), [&](size_t model) {
    model_ = model;
    return take_turn(control, settings, begin);
  });
}

bool Runner::take_turn(const RunControl& control, const AnswerSettings& settings, const std::function<void()>& begin) {
  {
    const std::scoped_lock lock(mutex_);
    answerer_.reset();
    progress_.passed_rows = progress_.finished_rows;
    progress_.share_done = 0;
    progress_.turn_usage = {};
  }
  // The model loads as soon as a row is known to need it, while the rest are put in order.
  std::future<std::shared_ptr<Answerer>> loading;
  const auto load = [&] {
    if (loading.valid() || answerer_) return;
    std::packaged_task open(
        [open = control.open, model = source_.task->models()[model_], settings] { return open(model, settings); });
    loading = open.get_future();
    control.opens_at_once ? open() : std::thread(std::move(open)).detach();
  };
  const int64_t rows_to_pass = std::max<int64_t>(progress_.rows - progress_.finished_rows, 1);
  for (RowNumber first = 0; first < source_.rows.size(); first += kWindowRows) {
    const int64_t passed_before = progress_.passed_rows;
    const std::optional<std::vector<PlannedRow>> order = order_window(first, load, control.should_stop);
    if (!order) return false;
    if (order->empty()) continue;
    if (loading.valid()) {
      while (loading.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
        if (control.should_stop()) return false;
      }
      std::shared_ptr<Answerer> answerer = loading.get();
      source_.task->check(model_, *answerer);
      begin();
      const std::scoped_lock lock(mutex_);
      answerer_ = std::move(answerer);
      ++progress_.turn;
    }
    const double work =
        std::transform_reduce(order->begin(), order->end(), 0.0, std::plus(), std::mem_fn(&PlannedRow::work));
    share_of_work_ = static_cast<double>(std::ssize(*order) + progress_.passed_rows - passed_before) /
                     static_cast<double>(rows_to_pass) / work;

    const Stopwatch running;
    const double seconds_before = running_seconds_;
    const auto should_stop = [&] {
      running_seconds_ = seconds_before + running.seconds();
      return control.should_stop();
    };
    Pump pump(*answerer_);
    pump_ = &pump;
    const bool is_done =
        pump.run(order->size(), [&](size_t place) { advance(std::make_shared<Visit>((*order)[place])); }, should_stop);
    running_seconds_ = seconds_before + running.seconds();
    if (!is_done) return false;
  }
  return true;
}

std::optional<std::vector<PlannedRow>> Runner::order_window(RowNumber first, const std::function<void()>& load,
                                                            const std::function<bool()>& should_stop) {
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
    if (is_planned) load();
    if (is_planned && trail.is_blank && blank_rows_++ == 0) first_blank = source_.rows[index];
    if (is_planned || !is_pending_[index]) return;
    const std::scoped_lock lock(mutex_);
    ++progress_.passed_rows;
    if (trail.needs.empty()) finish_row(index, trail.error.has_value());
  };
  auto order = order_rows(source_, {first, end, model_, source_.spec.output == "-", trace, note, should_stop});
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
    const std::scoped_lock lock(mutex_);
    std::vector<VisitPtr>& waiting = flights_[flight];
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
      const std::scoped_lock lock(mutex_);
      ++progress_.new_answers;
      progress_.usage += answer.usage;
      progress_.turn_usage += answer.usage;
    }
    land(flight, answer.error.has_value());
  });
}

void Runner::land(Digest flight, bool has_failed) {
  std::unique_lock lock(mutex_);
  const auto waiting = flights_.extract(flight);
  lock.unlock();
  for (const VisitPtr& visit : waiting.mapped()) {
    if (has_failed) visit->has_failed = true;
    if (--visit->awaited > 0) continue;
    visit->ends_with_these ? leave(*visit, true, visit->has_failed) : advance(visit);
  }
}

void Runner::leave(const Visit& visit, bool is_finished, bool has_failed) {
  const std::scoped_lock lock(mutex_);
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

JobProgress Runner::progress() const {
  const std::scoped_lock lock(mutex_);
  JobProgress progress = progress_;
  if (answerer_) progress.activity = answerer_->activity();
  return progress;
}

}  // namespace millrace
