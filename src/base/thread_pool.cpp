#include "base/thread_pool.h"

#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/brief_lock.h"
#include "base/machine.h"

namespace millrace {
namespace {

// Longer than the serial work between two ops of a forward pass, and about what one sleep and wake-up cost.
constexpr std::chrono::microseconds kSpinTime{60};

// Returns once `value` differs from `old`: spins briefly, then sleeps.
void await_change(const std::atomic<int>& value, int old) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (value.load() == old) {
    if (std::chrono::steady_clock::now() > deadline) value.wait(old);
    pause_core();
  }
}

}  // namespace

int default_thread_count() { return usable_cores(); }

// A worker joins a loop only while it is open, so the caller never waits for one that the system has not yet woken.
struct ThreadPool::State {
  void run_indices(int thread) {
    for (int64_t index = next++; index < count; index = next++) {
      try {
        (*body)(index, thread);
      } catch (...) {
        const std::lock_guard lock(error_mutex);
        if (!error) error = std::current_exception();
        next = count;
      }
    }
  }

  void work(int thread) {
    for (int seen = 0;;) {
      await_change(generation, seen);
      seen = generation;
      if (stopping) return;
      ++joined;
      if (open) run_indices(thread);
      if (--joined == 0) joined.notify_one();
    }
  }

  const std::function<void(int64_t, int)>* body = nullptr;
  int64_t count = 0;
  std::mutex error_mutex;
  std::exception_ptr error;
  std::atomic<bool> stopping = false;
  std::atomic<bool> open = false;
  alignas(64) std::atomic<int> generation = 0;
  alignas(64) std::atomic<int> joined = 0;
  alignas(64) std::atomic<int64_t> next = 0;
  std::vector<std::jthread> workers;

  ~State() {
    stopping = true;
    ++generation;
    generation.notify_all();
    workers.clear();
  }
};

ThreadPool::ThreadPool(int threads) : state_(std::make_unique<State>()) {
  if (threads <= 0) threads = default_thread_count();
  for (int thread = 1; thread < threads; ++thread) {
    state_->workers.emplace_back([state = state_.get(), thread] { state->work(thread); });
  }
}

ThreadPool::~ThreadPool() = default;

int ThreadPool::size() const { return static_cast<int>(state_->workers.size()) + 1; }

void ThreadPool::parallel_for(int64_t count, const std::function<void(int64_t, int)>& body) {
  State& state = *state_;
  if (count <= 1 || state.workers.empty()) {
    for (int64_t index = 0; index < count; ++index) body(index, 0);
    return;
  }
  state.body = &body;
  state.count = count;
  state.next = 0;
  state.open = true;
  ++state.generation;
  state.generation.notify_all();
  state.run_indices(0);
  state.open = false;
  for (int busy = state.joined; busy != 0; busy = state.joined) await_change(state.joined, busy);
  if (state.error) std::rethrow_exception(std::exchange(state.error, nullptr));
}

}  // namespace millrace
