// Threads for what the transport's thread must not wait for: parsing, tokenising and the disk.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "serve/http.h"

namespace millrace {

class WorkQueue {
 public:
  explicit WorkQueue(int threads);
  ~WorkQueue() { stop(); }

  // What `work` throws goes to `reply`. It is skipped if the client has gone by its turn.
  void post(std::shared_ptr<Reply> reply, std::function<void()> work);

  // Waits for the work that is running, and starts no more.
  void stop();

 private:
  struct Item {
    std::shared_ptr<Reply> reply;
    std::function<void()> work;
  };

  bool run_next();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> items_;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace millrace
