#include "ask/pump.h"

#include <algorithm>
#include <chrono>
#include <new>
#include <utility>

namespace millrace {
namespace {

constexpr std::chrono::milliseconds kPumpTick{100};

Answer answer_of(const Answerer::Conclude& conclude) {
  try {
    return conclude();
  } catch (const Error& error) {
    return {.error = error};
  } catch (const std::bad_alloc&) {
    return {.error = Error("there is not enough memory for this row", ErrorKind::invalid_request, "", "out_of_memory")};
  }
}

}  // namespace

void throw_if_fatal(const Answer& answer) {
  if (answer.error && answer.error->kind() != ErrorKind::invalid_request) throw Error(*answer.error);
}

Pump::Pump(Answerer& answerer) : answerer_(answerer) {
  for (int i = 0; i < answerer.feeding_threads(); ++i) threads_.emplace_back([this] { work(); });
}

Pump::~Pump() { close(); }

Pump::Ticket Pump::ask(Inquiry inquiry, Then then) {
  std::unique_lock lock(mailbox_->mutex);
  const Ticket ticket = ++last_ticket_;
  open_[ticket].then = std::move(then);
  if (is_closing_) return ticket;
  lock.unlock();

  const auto sink = [mailbox = mailbox_, ticket](Answerer::Conclude conclude) {
    std::unique_lock posting(mailbox->mutex);
    const bool is_first = mailbox->answered.empty();
    mailbox->answered.emplace_back(ticket, std::move(conclude));
    posting.unlock();
    // Waking a thread is slow, and an engine has only one to call sinks. So each that is woken wakes the next.
    if (is_first) mailbox->work_arrived.notify_one();
  };
  Answerer::Cancel cancel;
  try {
    cancel = answerer_.ask(std::move(inquiry), sink);
  } catch (...) {
    sink([error = std::current_exception()]() -> Answer { std::rethrow_exception(error); });
  }
  lock.lock();
  if (const auto entry = open_.find(ticket); entry != open_.end()) entry->second.cancel = std::move(cancel);
  return ticket;
}

void Pump::cancel(Ticket ticket) {
  std::unique_lock lock(mailbox_->mutex);
  const auto entry = open_.extract(ticket);
  lock.unlock();
  if (entry && entry.mapped().cancel) entry.mapped().cancel();
}

bool Pump::run(size_t count, const std::function<void(size_t)>& start, const std::function<bool()>& should_stop) {
  std::unique_lock lock(mailbox_->mutex);
  start_ = &start;
  next_ = 0;
  count_ = count;
  lock.unlock();
  try {
    while (!should_stop()) {
      lock.lock();
      mailbox_->work_arrived.notify_all();  // Others who share the answerer make room without telling this pump.
      run_ended_.wait_for(lock, kPumpTick, [this] { return failure_ || is_done(); });
      const bool has_failed = failure_ != nullptr;
      if (!has_failed && is_done()) return true;
      lock.unlock();
      if (has_failed) break;
    }
  } catch (...) {
    close();
    throw;
  }
  close();
  if (failure_) std::rethrow_exception(failure_);
  return false;
}

// Answers come before new rows, and all that have arrived are delivered before a thread leaves.
void Pump::work() {
  std::unique_lock lock(mailbox_->mutex);
  while (true) {
    mailbox_->work_arrived.wait(lock, [&] { return is_closing_ || has_work(); });
    if (is_closing_ && mailbox_->answered.empty()) return;
    ++busy_threads_;
    try {
      work_once(lock);
    } catch (...) {
      lock.lock();
      if (!failure_) failure_ = std::current_exception();
    }
    --busy_threads_;
    if (failure_ || is_done()) run_ended_.notify_one();
  }
}

// Throws only while the lock is released.
void Pump::work_once(std::unique_lock<std::mutex>& lock) {
  if (mailbox_->answered.empty()) {
    const size_t index = next_++;
    pass_on(lock);
    (*start_)(index);
  } else {
    const auto [ticket, conclude] = std::move(mailbox_->answered.front());
    mailbox_->answered.pop_front();
    const auto entry = open_.extract(ticket);
    pass_on(lock);
    if (entry) entry.mapped().then(answer_of(conclude));
  }
  lock.lock();
}

void Pump::pass_on(std::unique_lock<std::mutex>& lock) {
  const bool has_more = has_work();
  lock.unlock();
  if (has_more) mailbox_->work_arrived.notify_one();
}

void Pump::close() {
  {
    const std::scoped_lock lock(mailbox_->mutex);
    is_closing_ = true;
  }
  mailbox_->work_arrived.notify_all();
  threads_.clear();
  for (const auto& [ticket, open] : std::exchange(open_, {})) {
    if (open.cancel) open.cancel();
  }
}

}  // namespace millrace
