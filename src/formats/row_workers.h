// The threads that convert a matrix from a file's layout to ours.
#pragma once

#include <cstddef>
#include <functional>
#include <mutex>
#include <optional>

#include "base/thread_pool.h"

namespace millrace {

// Any thread may call it. The threads start on first use, so plain checkpoints never have any.
class RowWorkers {
 public:
  explicit RowWorkers(int threads) : threads_(threads) {}

  // Calls `body(first, end)` for runs of rows that together cover [0, rows).
  void for_runs(size_t rows, const std::function<void(size_t first, size_t end)>& body) const;

 private:
  int threads_;
  mutable std::mutex mutex_;
  mutable std::optional<ThreadPool> pool_;
};

}  // namespace millrace
