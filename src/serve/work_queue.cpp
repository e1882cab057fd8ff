#include "serve/work_queue.h"

#include <utility>

namespace millrace {

WorkQueue::WorkQueue(int threads) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this] {
      while (run_next()) continue;
    });
  }
}

void WorkQueue::post(std::shared_ptr<Reply> reply, std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  items_.push_back({std::move(reply), std::move(work)});
  changed_.notify_one();
}

void WorkQueue::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  threads_.clear();
}

bool WorkQueue::run_next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return stopping_ || !items_.empty(); });
  if (stopping_) return false;
  const Item item = std::move(items_.front());
  items_.pop_front();
  lock.unlock();
  try {
    if (!item.reply->is_abandoned()) item.work();
  } catch (const std::exception& error) {
    item.reply->send_error(error);
  }
  return true;
}

}  // namespace millrace
