#include "job/runner.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <utility>

#include "engine/engine.h"

namespace millrace {
namespace {

constexpr int64_t kMaxTokensInFlight = int64_t{16} << 20;
constexpr std::chrono::milliseconds kRunnerTick{100};

// A row between its preparation and its result.
struct Flight {
  size_t index = 0;
  PreparedRow prepared;
  CallResult answer;  // The engine's output thread alone touches it until it is complete.
  int64_t sequences = 0;
  int64_t tokens = 0;
};

// Shared with the engine's sinks, which may outlive the run.
struct Mailbox {
  std::mutex mutex;
  std::condition_variable work_arrived;
  std::deque<std::shared_ptr<Flight>> answered;
};

class Runner {
 public:
  Runner(Engine& engine, const JobTask& task, std::span<const PlannedRow> rows, bool background, const RowSink& sink)
      : engine_(engine),
        task_(task),
        rows_(rows),
        background_(background),
        sink_(sink),
        // One full batch runs, one is planned behind it, and one waits, so that admission never finds the queue empty.
        max_sequences_(std::max(3 * engine.info().max_num_seqs, 64)) {}

  ~Runner() {
    join_workers();
    for (const auto& [index, ids] : submitted_) {
      for (const RequestId id : ids) engine_.cancel(id);
    }
  }

  bool run(const RunControl& control) {
    // A CPU engine needs the cores itself, and takes rows slowly.
    const int threads = std::max(1, engine_.info().is_gpu ? row_thread_count() - 2 : row_thread_count() / 4);
    for (int i = 0; i < threads; ++i) workers_.emplace_back([this] { work(); });
    for (bool is_over = false; !is_over;) is_over = control.should_stop() || wait_for_end();
    join_workers();
    if (failure_) std::rethrow_exception(failure_);
    return ended_ == rows_.size();
  }

 private:
  bool wait_for_end() {
    std::unique_lock lock(mailbox_->mutex);
    return run_ended_.wait_for(lock, kRunnerTick, [this] { return failure_ || ended_ == rows_.size(); });
  }

  void join_workers() {
    {
      const std::scoped_lock lock(mailbox_->mutex);
      is_closing_ = true;
    }
    mailbox_->work_arrived.notify_all();
    workers_.clear();
  }

  bool can_start() const {
    return !is_closing_ && next_ < rows_.size() && sequences_ < max_sequences_ && tokens_ < kMaxTokensInFlight;
  }

  // Answers come before new rows, and are all recorded before a worker leaves.
  void work() {
    std::unique_lock lock(mailbox_->mutex);
    try {
      while (true) {
        mailbox_->work_arrived.wait(lock, [this] { return is_closing_ || !mailbox_->answered.empty() || can_start(); });
        if (!mailbox_->answered.empty()) {
          const std::shared_ptr<Flight> flight = std::move(mailbox_->answered.front());
          mailbox_->answered.pop_front();
          lock.unlock();
          conclude(*flight);
        } else if (can_start()) {
          const size_t index = next_++;
          lock.unlock();
          start(index);
        } else {
          return;
        }
        lock.lock();
      }
    } catch (...) {
      if (!lock.owns_lock()) lock.lock();
      if (!failure_) failure_ = std::current_exception();
      run_ended_.notify_one();
    }
  }

  void start(size_t index) {
    const auto flight = std::make_shared<Flight>();
    flight->index = index;
    std::vector<RequestId> ids;
    try {
      flight->prepared = task_.prepare(rows_[index].row);
      submit(flight, ids);
    } catch (const Error& error) {
      for (const RequestId id : ids) engine_.cancel(id);
      if (error.kind() == ErrorKind::failure) throw;
      end(*flight, task_.reject(error), {});
      return;
    }
    const std::scoped_lock lock(mailbox_->mutex);
    if (const auto entry = submitted_.find(index); entry != submitted_.end()) entry->second = std::move(ids);
  }

  void submit(const std::shared_ptr<Flight>& flight, std::vector<RequestId>& ids) {
    Call& call = flight->prepared.call;
    flight->answer = CallResult(call.requests);
    flight->sequences = std::ssize(flight->answer.choices());
    flight->tokens = flight->answer.usage().prompt_tokens;
    {
      const std::scoped_lock lock(mailbox_->mutex);
      sequences_ += flight->sequences;
      tokens_ += flight->tokens;
      submitted_[flight->index];
    }
    const bool shows_prompt = call.format.echo || call.format.return_token_ids;
    for (size_t i = 0, count = call.requests.size(); i < count; ++i) {
      Request request = shows_prompt ? Request(call.requests[i]) : std::move(call.requests[i]);
      request.background = background_;
      ids.push_back(engine_.submit(std::move(request), [mailbox = mailbox_, flight, i](Event event) {
        if (event.finish == FinishReason::cancelled || !flight->answer.add(i, std::move(event))) return;
        const std::scoped_lock lock(mailbox->mutex);
        mailbox->answered.push_back(flight);
        mailbox->work_arrived.notify_one();
      }));
    }
  }

  void conclude(const Flight& flight) {
    const std::optional<Error>& refusal = flight.answer.error();
    RowResult result;
    try {
      if (refusal) throw Error(*refusal);
      result = task_.conclude(flight.prepared, flight.answer);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::failure) throw;
      result = task_.reject(error);
    }
    end(flight, result, flight.answer.usage());
  }

  void end(const Flight& flight, const RowResult& result, const Usage& usage) {
    sink_(rows_[flight.index], result, usage);
    const std::scoped_lock lock(mailbox_->mutex);
    submitted_.erase(flight.index);
    sequences_ -= flight.sequences;
    tokens_ -= flight.tokens;
    if (can_start()) mailbox_->work_arrived.notify_one();
    if (++ended_ == rows_.size()) run_ended_.notify_one();
  }

  Engine& engine_;
  const JobTask& task_;
  const std::span<const PlannedRow> rows_;
  const bool background_;
  const RowSink& sink_;
  const int64_t max_sequences_;
  const std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();

  // Guarded by the mailbox's mutex.
  std::condition_variable run_ended_;
  std::unordered_map<size_t, std::vector<RequestId>> submitted_;
  size_t next_ = 0;
  size_t ended_ = 0;
  int64_t sequences_ = 0;
  int64_t tokens_ = 0;
  bool is_closing_ = false;
  std::exception_ptr failure_;

  std::vector<std::jthread> workers_;
};

}  // namespace

bool run_rows(Engine& engine, const JobTask& task, std::span<const PlannedRow> rows, const RunControl& control,
              const RowSink& sink) {
  return Runner(engine, task, rows, control.background, sink).run(control);
}

}  // namespace millrace
