// Keeps an answerer busy. Its threads prepare inquiries and conclude answers, so that no device waits for text, and
// what is in flight stays bounded.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "ask/answerer.h"

namespace millrace {

class Pump {
 public:
  using Ticket = uint64_t;
  using Then = std::function<void(Answer)>;

  explicit Pump(Answerer& answerer);
  ~Pump();  // Cancels what is unanswered.

  // `then` gets the answer or the error on one of the pump's threads, and may ask again. Safe on any thread.
  Ticket ask(Inquiry inquiry, Then then);
  void cancel(Ticket ticket);

  // Calls `start` for each index below `count`, in order and from several threads, whenever the answerer has room.
  // Returns true once all that they asked is answered, and false if `should_stop`, which is asked ten times a second,
  // came true first. Throws what a `start` or a `then` threw. Unless it returns true, the pump has ended: none of
  // them is called again.
  bool run(
      size_t count, const std::function<void(size_t index)>& start,
      const std::function<bool()>& should_stop = [] { return false; });

 private:
  using Arrival = std::pair<Ticket, Answerer::Conclude>;

  // Shared with the answerer's sinks, which may outlive the pump.
  struct Mailbox {
    void post(Arrival arrival);

    std::mutex mutex;
    std::condition_variable work_arrived;
    std::deque<Arrival> answered;
    int busy_threads = 0;
  };

  struct Open {
    Then then;
    Answerer::Cancel cancel;
  };

  // Some of the unanswered inquiries. They are shared out by ticket, so that threads seldom meet.
  struct alignas(64) Shelf {
    std::mutex mutex;
    std::unordered_map<Ticket, Open> open;
  };

  bool can_start() const { return !has_ended_ && next_ < count_ && answerer_.has_room(); }
  bool has_work() const { return !mailbox_->answered.empty() || can_start(); }
  bool is_done() const { return next_ >= count_ && open_count_ == 0 && mailbox_->busy_threads == 0; }
  Shelf& shelf_of(Ticket ticket) { return shelves_[ticket % shelves_.size()]; }
  Open take_open(Ticket ticket);  // Empty if it is no longer open.
  void work();
  void start_some();
  void attempt(const std::function<void()>& action);
  void close();

  Answerer& answerer_;
  const std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  std::vector<Shelf> shelves_{64};
  std::atomic<Ticket> last_ticket_ = 0;
  std::atomic<size_t> open_count_ = 0;
  std::atomic<size_t> next_ = 0;
  std::atomic<size_t> count_ = 0;
  std::atomic<const std::function<void(size_t)>*> start_ = nullptr;

  // Written under the mailbox's mutex.
  std::atomic<bool> has_ended_ = false;  // It is closing, or has failed.
  std::atomic<bool> is_closing_ = false;
  std::exception_ptr failure_;
  std::condition_variable run_ended_;

  std::vector<std::jthread> threads_;
};

// Throws the answer's error if it concerns more than its own inquiry.
void throw_if_fatal(const Answer& answer);

}  // namespace millrace
