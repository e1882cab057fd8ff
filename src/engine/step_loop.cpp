#include "engine/step_loop.h"

#include <algorithm>
#include <exception>
#include <string>
#include <utility>

#include "base/brief_lock.h"

namespace millrace {

static_assert(kTokensPerPage == kPageTokens);

StepLoop::StepLoop(Runtime& runtime, Delivery& delivery, std::chrono::milliseconds device_timeout)
    : runtime_(runtime),
      delivery_(delivery),
      timeout_(device_timeout),
      scheduler_(runtime.scheduling),
      context_{scheduler_, *runtime.readout, {}, {}} {
  report();
}

void StepLoop::run() {
  try {
    while (take_orders()) {
      ++heartbeat_;
      step();
      ++heartbeat_;
      report();
    }
    if (fence_) fence_->wait(timeout_);  // The device must not write to memory that is being freed.
  } catch (const std::exception& error) {
    delivery_.post(context_.updates);
    delivery_.fail(Error(std::string("the engine has stopped: ") + error.what()));
    stop();
  }
}

// A GPU gets step N + 1 before the host waits for step N, so all host work happens while it is busy. The price is
// that a sequence which stops at N rides along for one more step. A CPU has run each op when its call returns, and
// would gain nothing for that price.
void StepLoop::step() {
  // Attention gives a later token's value the weight zero, and zero times NaN is NaN. So a row that is not finite may
  // have spoiled the prefix that it computed, for every row that would share it.
  if (std::exchange(context_.has_spoiled_pages, false)) scheduler_.forget_prefixes();
  const StepPlan& plan = scheduler_.next();
  if (plan.entries.empty()) {
    MILLRACE_CHECK(fence_ != nullptr);
    commit();
    return;
  }
  const Tensor hidden = forward(plan);
  commit();
  ask(hidden);
  if (!runtime_.info.is_gpu) commit();
}

Tensor StepLoop::forward(const StepPlan& plan) {
  ++steps_;
  sequences_.clear();
  int row = 0;
  for (const StepPlan::Entry& entry : plan.entries) {
    const TaskContext::Owner& owner = context_.owners[entry.id];
    sequences_.push_back({entry.tokens, entry.context, entry.rope_set, entry.adapter, owner.task->second_text(),
                          entry.old_state, entry.new_state});
    if (entry.outputs == 0) continue;
    planned_.push_back({owner.task->shared_from_this(), {owner.part, row, entry.outputs, entry.context}});
    row += entry.outputs;
  }
  copies_.clear();
  for (const PageMove& copy : plan.copies) copies_.push_back({copy.from, copy.to});
  if (!copies_.empty()) runtime_.model->copy_pages(copies_);
  return runtime_.model->forward({sequences_, plan.tokens, plan.pages, plan.output_rows, plan.state_pages},
                                 runtime_.readout->device_tokens());
}

void StepLoop::ask(Tensor hidden) {
  for (const Output& output : planned_) {
    if (output.task->is_done()) continue;
    output.task->ask(output.rows);
    retire_if_done(*output.task);
  }
  runtime_.readout->enqueue(hidden);
  fence_ = runtime_.backend->fence();
  asked_.swap(planned_);
}

void StepLoop::commit() {
  if (!fence_) return;
  fence_->wait(timeout_);
  fence_.reset();
  for (const Output& output : asked_) {
    if (output.task->is_done()) continue;
    output.task->commit(output.rows.part);
    retire_if_done(*output.task);
  }
  asked_.clear();
}

// Waits until there is a step to take. Returns false when it is time to stop.
bool StepLoop::take_orders() {
  do {
    std::unique_lock lock = brief_lock(mutex_);
    ordered_.wait(lock, [this] { return stopped_ || fence_ || !tasks_.empty() || !arrivals_.empty(); });
    if (stopped_) return false;
    if (arrivals_.empty() && cancellations_.empty()) return true;
    const std::vector<std::shared_ptr<Task>> arrivals = std::exchange(arrivals_, {});
    const std::vector<Cancellation> cancellations = std::exchange(cancellations_, {});
    lock.unlock();

    for (const std::shared_ptr<Task>& task : arrivals) {
      task->start();
      if (!task->is_done()) tasks_.emplace(task->id(), task);
    }
    for (const auto& [id, choice] : cancellations) {
      const auto entry = tasks_.find(id);
      if (entry == tasks_.end()) continue;
      entry->second->cancel(choice);
      if (entry->second->is_done()) tasks_.erase(entry);
    }
    report();
  } while (tasks_.empty() && !fence_);
  return true;
}

void StepLoop::retire_if_done(const Task& task) {
  if (task.is_done()) tasks_.erase(task.id());
}

// The figures go out before the events, so that whoever has seen an event finds it counted.
void StepLoop::report() {
  const SchedulerStats scheduler = scheduler_.stats();
  const uint64_t memory = runtime_.backend->used_bytes();
  {
    const std::unique_lock lock = brief_lock(mutex_);
    stats_ = {.running = scheduler.running,
              .waiting = scheduler.waiting,
              .used_pages = scheduler.used_pages,
              .total_pages = runtime_.scheduling.pages,
              .peak_memory_bytes = std::max(stats_.peak_memory_bytes, memory),
              .steps = steps_,
              .prompt_tokens = context_.prompt_tokens,
              .cached_tokens = context_.cached_tokens,
              .preemptions = scheduler.preemptions};
  }
  delivery_.post(context_.updates);
}

void StepLoop::submit(std::shared_ptr<Task> task) {
  std::unique_lock lock = brief_lock(mutex_);
  const bool is_first = arrivals_.empty();
  if (!stopped_) arrivals_.push_back(std::move(task));
  lock.unlock();
  if (is_first) ordered_.notify_one();
}

void StepLoop::cancel(RequestId id, int choice) {
  const std::lock_guard lock(mutex_);
  if (!stopped_) cancellations_.push_back({id, choice});
}

void StepLoop::stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  ordered_.notify_one();
}

EngineStats StepLoop::stats() const {
  const std::lock_guard lock(mutex_);
  EngineStats stats = stats_;
  stats.waiting += static_cast<int>(arrivals_.size());
  stats.output_tokens = delivery_.output_tokens();
  return stats;
}

}  // namespace millrace
