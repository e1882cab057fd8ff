// A bound on what the server holds for its clients at one time. Past it, requests are turned away with a 429.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <utility>

#include "serve/http.h"

namespace millrace {

class Budget {
 public:
  Budget(int64_t limit, std::string refusal) : limit_(limit), refusal_(std::move(refusal)) {}

  int64_t used() const { return used_; }

  // What one request holds. The budget must outlive it.
  class Share {
   public:
    explicit Share(Budget& budget) : budget_(budget) {}
    Share(const Share&) = delete;
    ~Share() { release(); }

    // A request that is alone may go past the limit: waiting would never help it.
    void grow(int64_t amount) {
      held_ += amount;
      const int64_t used = budget_.used_ += amount;
      if (used <= budget_.limit_ || used == held_) return;
      release();
      throw StatusError(429, budget_.refusal_, "server_overloaded");
    }

    void release() { budget_.used_ -= std::exchange(held_, 0); }

   private:
    Budget& budget_;
    int64_t held_ = 0;
  };

 private:
  const int64_t limit_;
  const std::string refusal_;
  std::atomic<int64_t> used_ = 0;
};

}  // namespace millrace
