// The step thread's work: plan a step, run it, hand its results to the tasks, and again.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "engine/delivery.h"
#include "engine/runtime.h"
#include "engine/task.h"

namespace millrace {

class StepLoop {
 public:
  StepLoop(Runtime& runtime, Delivery& delivery, std::chrono::milliseconds device_timeout);

  TaskContext& context() { return context_; }  // For making tasks. Only the step thread looks inside.

  // Returns after `stop`, or after the device has failed, which it reports to the delivery.
  void run();

  // These may be called from any thread.
  void submit(std::shared_ptr<Task> task);
  void cancel(RequestId id, int choice);
  void stop();
  EngineStats stats() const;
  // Odd during a step, and never the same in two steps.
  uint64_t heartbeat() const { return heartbeat_; }

 private:
  struct Cancellation {
    RequestId id = 0;
    int choice = kAllChoices;
  };

  struct Output {
    std::shared_ptr<Task> task;
    OutputRows rows;
  };

  bool take_orders();
  void step();
  Tensor forward(const StepPlan& plan);
  void ask(Tensor hidden);
  void commit();
  void retire_if_done(const Task& task);
  void report();

  Runtime& runtime_;
  Delivery& delivery_;
  std::chrono::milliseconds timeout_;
  Scheduler scheduler_;
  TaskContext context_;
  std::unordered_map<RequestId, std::shared_ptr<Task>> tasks_;

  std::vector<BatchSequence> sequences_;
  std::vector<Backend::PageCopy> copies_;
  std::vector<Output> planned_;  // Of the step whose forward pass is enqueued.
  std::vector<Output> asked_;    // Of the step that ends at `fence_`.
  std::unique_ptr<Fence> fence_;
  int64_t steps_ = 0;
  std::atomic<uint64_t> heartbeat_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable ordered_;
  std::vector<std::shared_ptr<Task>> arrivals_;
  std::vector<Cancellation> cancellations_;
  bool stopped_ = false;
  EngineStats stats_;
};

}  // namespace millrace
