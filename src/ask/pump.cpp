#include "ask/pump.h"

#include <algorithm>
#include <chrono>
#include <new>
#include <utility>

#include "base/brief_lock.h"

namespace millrace {
namespace {

constexpr std::chrono::milliseconds kPumpTick{100};

// A thread takes this many answers or new rows at a time. An encoder's row is less work than waking a thread for it.
constexpr size_t kHandful = 16;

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

// An engine has only one thread to call sinks, so this wakes a thread for a handful. A busy one comes back by itself.
void Pump::Mailbox::post(Arrival arrival) {
  std::unique_lock lock = brief_lock(mutex);
  answered.push_back(std::move(arrival));
  const bool wakes = answered.size() == (busy_threads == 0 ? 1 : kHandful);
  lock.unlock();
  if (wakes) work_arrived.notify_one();
}

Pump::Ticket Pump::ask(Inquiry inquiry, Then then) {
  const Ticket ticket = ++last_ticket_;
  Shelf& shelf = shelf_of(ticket);
  std::unique_lock lock = brief_lock(shelf.mutex);
  shelf.open[ticket].then = std::move(then);
  ++open_count_;
  if (is_closing_) return ticket;
  lock.unlock();

  const auto sink = [mailbox = mailbox_, ticket](Answerer::Conclude conclude) {
    mailbox->post({ticket, std::move(conclude)});
  };
  Answerer::Cancel cancel;
  try {
    cancel = answerer_.ask(std::move(inquiry), sink);
  } catch (...) {
    sink([error = std::current_exception()]() -> Answer { std::rethrow_exception(error); });
  }
  lock_briefly(lock);
  if (const auto entry = shelf.open.find(ticket); entry != shelf.open.end()) entry->second.cancel = std::move(cancel);
  return ticket;
}

Pump::Open Pump::take_open(Ticket ticket) {
  Shelf& shelf = shelf_of(ticket);
  std::unique_lock lock = brief_lock(shelf.mutex);
  const auto entry = shelf.open.extract(ticket);
  lock.unlock();
  if (!entry) return {};
  --open_count_;
  return std::move(entry.mapped());
}

void Pump::cancel(Ticket ticket) {
  if (const Open open = take_open(ticket); open.cancel) open.cancel();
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
  std::deque<Arrival>& answered = mailbox_->answered;
  std::vector<Arrival> handful;
  std::unique_lock lock(mailbox_->mutex);
  while (true) {
    mailbox_->work_arrived.wait(lock, [&] { return is_closing_ || has_work(); });
    if (is_closing_ && answered.empty()) return;
    ++mailbox_->busy_threads;
    for (; !answered.empty() && handful.size() < kHandful; answered.pop_front())
      handful.push_back(std::move(answered.front()));
    const bool has_more = has_work();
    lock.unlock();
    if (has_more) mailbox_->work_arrived.notify_one();

    if (handful.empty()) attempt([this] { start_some(); });
    for (const Arrival& arrival : handful) {
      attempt([&] {
        if (const Open open = take_open(arrival.first); open.then) open.then(answer_of(arrival.second));
      });
    }
    handful.clear();

    lock_briefly(lock);
    --mailbox_->busy_threads;
    if (failure_ || is_done()) run_ended_.notify_one();
  }
}

void Pump::start_some() {
  for (size_t started = 0; started < kHandful && can_start(); ++started) {
    if (const size_t index = next_++; index < count_) (*start_)(index);
  }
}

void Pump::attempt(const std::function<void()>& action) {
  try {
    action();
  } catch (...) {
    const std::scoped_lock lock(mailbox_->mutex);
    if (!failure_) failure_ = std::current_exception();
    has_ended_ = true;
  }
}

void Pump::close() {
  {
    const std::scoped_lock lock(mailbox_->mutex);
    has_ended_ = is_closing_ = true;
  }
  mailbox_->work_arrived.notify_all();
  threads_.clear();
  for (Shelf& shelf : shelves_) {
    for (const auto& [ticket, open] : std::exchange(shelf.open, {})) {
      if (open.cancel) open.cancel();
    }
  }
}

}  // namespace millrace
