#include "bench/load/driver.h"

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/progress.h"

namespace millrace {
namespace {

BenchClock::duration clock_ticks(double seconds) {
  return std::chrono::duration_cast<BenchClock::duration>(std::chrono::duration<double>(seconds));
}

double poisson_gap(double rate, uint64_t key, int64_t number) {
  const double uniform = static_cast<double>(random_bits(key, number) >> 11) * 0x1p-53;
  return -std::log1p(-uniform) / rate;
}

// Counts the requests that have ended, for the thread that sends them.
class EndCounter {
 public:
  explicit EndCounter(int64_t total) : progress_("bench", total, "requests") {}

  void add(bool failed) {
    const std::lock_guard lock(mutex_);
    ++ended_;
    failures_in_a_row_ = failed ? failures_in_a_row_ + 1 : 0;
    if (ended_ >= awaited_) reached_.notify_one();
  }

  // Returns whether `count` have ended by the deadline.
  bool wait(int64_t count, BenchClock::time_point deadline = BenchClock::time_point::max()) {
    std::unique_lock lock(mutex_);
    awaited_ = count;
    for (;;) {
      const int64_t ended = ended_;
      lock.unlock();
      progress_.set_done(ended);  // A slow terminal must not hold up the target's thread.
      lock.lock();
      const BenchClock::time_point now = BenchClock::now();
      if (ended_ >= count || now >= deadline) return ended_ >= count;
      reached_.wait_until(lock, std::min(deadline, now + std::chrono::milliseconds(250)));
    }
  }

  void sleep_until(BenchClock::time_point time) { wait(std::numeric_limits<int64_t>::max(), time); }

  // Failures come at once, so a timed load on a dead target would otherwise spin and fill memory.
  bool only_failures() {
    const std::lock_guard lock(mutex_);
    return failures_in_a_row_ >= 1000;
  }

 private:
  std::mutex mutex_;
  std::condition_variable reached_;
  int64_t ended_ = 0;
  int64_t awaited_ = 0;
  int64_t failures_in_a_row_ = 0;
  Progress progress_;
};

}  // namespace

Measurement drive(Target& target, const Load& load, const PromptSource& prompts, uint64_t key, Stragglers stragglers) {
  MILLRACE_CHECK(load.num_prompts > 0 || load.duration > 0);
  EndCounter ended(load.num_prompts);
  Measurement result{.before = target.counters()};
  result.start = BenchClock::now();
  const auto deadline = load.duration > 0 ? result.start + clock_ticks(load.duration) : BenchClock::time_point::max();

  BenchClock::time_point due = result.start;
  int64_t sent = 0;
  for (; load.num_prompts > 0 ? sent < load.num_prompts : !ended.only_failures(); ++sent) {
    if (load.request_rate > 0) {
      if (sent > 0) due += clock_ticks(poisson_gap(load.request_rate, key, sent));
      if (due >= deadline) break;
      ended.sleep_until(due);
    }
    if (load.concurrency > 0) {
      // An arrival that was due in time is still sent after the deadline, or the worst latencies would go missing.
      const bool owed = load.request_rate > 0 && stragglers == Stragglers::finish;
      ended.wait(sent - load.concurrency + 1, owed ? BenchClock::time_point::max() : deadline);
      if (!owed && BenchClock::now() >= deadline) break;
      if (load.request_rate == 0) due = BenchClock::now();
    }
    BenchPrompt prompt = prompts();
    Trace& trace = result.traces.emplace_back();
    trace.due = due;
    trace.arrivals.reserve(std::min(prompt.output_len, 4096));
    target.send(std::move(prompt), trace, [&trace, &ended] {
      trace.end = BenchClock::now();
      ended.add(!trace.error.empty());
    });
  }
  if (stragglers == Stragglers::cancel && !ended.wait(sent, deadline)) target.cancel_all();
  ended.wait(sent);
  result.after = target.counters();
  return result;
}

}  // namespace millrace
