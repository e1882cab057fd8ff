// Data-parallel loops on a fixed set of threads.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace millrace {

// The physical cores that this process may use, within its affinity mask and its cgroup's quota.
int default_thread_count();

class ThreadPool {
 public:
  explicit ThreadPool(int threads = 0);  // Counts the caller; 0 means default_thread_count().
  ~ThreadPool();

  int size() const;

  // Calls `body(index, thread)` once for each index below `count`, with `thread` below size(), and returns when all
  // are done. Rethrows the first exception. One caller at a time, and not from inside a body.
  void parallel_for(int64_t count, const std::function<void(int64_t index, int thread)>& body);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace millrace
