// Gets a job's missing answers into its store, with one model at a time.
#pragma once

#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ask/pump.h"
#include "job/cascade_turn.h"
#include "job/census.h"
#include "job/order.h"

namespace millrace {

struct RunControl {
  // Called on a thread of its own, which is left to itself if the job stops first. The last answerer has been let go.
  std::function<std::shared_ptr<Answerer>(const ModelChoice&, const AnswerSettings&)> open = open_answerer;
  bool opens_at_once = false;  // It has nothing to load, and is called on the caller's thread.
  std::function<bool()> should_stop = [] { return false; };  // Asked ten times a second, on the caller's thread.
  bool background = false;
};

// What a cascade has a model do before any row can be finished.
struct Errand {
  enum class Kind { none, proxy, teacher };

  Kind kind = Kind::none;
  int64_t answers = 0;
  int64_t wanted = 0;  // 0 for the large model, since each round shows only whether another is needed.
};

struct JobProgress {
  int64_t rows = 0;
  int64_t finished_rows = 0;  // Earlier runs' and failed ones included.
  int64_t failed_rows = 0;
  int64_t new_answers = 0;
  Usage usage;             // Of this run.
  double job_seconds = 0;  // Of all runs so far.

  // Of the model that is at work:
  int turn = 0;             // From 1; 0 while none is.
  int64_t passed_rows = 0;  // It has nothing more to do for these.
  double share_done = 0;    // With each row weighed by its size.
  Usage turn_usage;
  Errand errand;
  std::optional<Activity> activity;
};

class Runner {
 public:
  Runner(const JobSource& source, AnswerStore& store, Lookup lookup, Census census);

  // `begin` is called once an answerer is ready, before the first answer is stored. Returns false if it was stopped.
  bool run(const RunControl& control, const AnswerSettings& settings, const std::function<void()>& begin);

  JobProgress progress() const;  // Safe on any thread.
  double ordering_seconds() const { return ordering_seconds_; }
  double running_seconds() const;
  double fit_seconds() const;
  std::optional<double> saved_seconds() const;  // By cascades, at the pace that their large models kept.

 private:
  struct Visit;
  using VisitPtr = std::shared_ptr<Visit>;
  struct DigestHash {
    size_t operator()(const Digest& digest) const { return digest.low; }
  };

  // The questions that are being asked, each with the rows that wait for it: equal ones are asked once.
  struct alignas(64) Flights {
    std::mutex mutex;
    std::unordered_map<Digest, std::vector<VisitPtr>, DigestHash> waiting;
  };

  // What one model has done in this run.
  struct Effort {
    int64_t answers = 0;
    double seconds = 0;
  };

  bool take_turn(size_t model);
  bool take_cascade_turn(const Turn& turn);
  void turn_to(size_t model);
  void start_loading();
  bool await_answerer();
  bool pump(size_t count, const std::function<void(size_t)>& start);
  bool obtain(size_t teacher, size_t model, size_t count, const std::function<Need(size_t)>& need_at);
  std::optional<std::vector<PlannedRow>> order_window(RowNumber first);
  void advance(const VisitPtr& visit);
  void ask(Need need, const VisitPtr& visit);
  Flights& flights_with(Digest flight) { return flights_[flight.high % flights_.size()]; }
  void land(Digest flight, bool has_failed);
  void leave(const Visit& visit, bool is_finished, bool has_failed);
  void finish_row(RowNumber index, bool has_failed);

  const JobSource& source_;
  AnswerStore& store_;
  const Lookup lookup_;
  const RunControl* control_ = nullptr;  // These three are those of `run`.
  AnswerSettings settings_;
  std::function<void()> begin_;
  size_t model_ = kNoModel;
  std::future<std::shared_ptr<Answerer>> loading_;
  std::vector<Effort> efforts_;                           // By model.
  std::vector<std::pair<size_t, CascadeWork>> cascades_;  // Each with its large model.
  Pump* pump_ = nullptr;
  int64_t blank_rows_ = 0;
  double ordering_seconds_ = 0;
  std::vector<Flights> flights_{64};  // Shared out by digest, so that threads seldom meet.

  mutable std::mutex mutex_;
  std::vector<bool> is_pending_;
  std::shared_ptr<Answerer> answerer_;
  double share_of_work_ = 0;  // Of a unit of PlannedRow::work in this window.
  JobProgress progress_;
};

}  // namespace millrace
