// Locking a mutex that many threads each hold for a moment.
#pragma once

#include <mutex>

namespace millrace {

inline void pause_core() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// A mutex puts a thread to sleep as soon as it is found taken, and its holder must then wake that thread. In a virtual
// machine both cost a hundred times the wait, so this tries again for some microseconds first.
inline void lock_briefly(std::unique_lock<std::mutex>& lock) {
  constexpr int kTries = 24;
  for (int tries = 1; tries <= kTries; ++tries) {
    if (lock.try_lock()) return;
    for (int pause = 0; pause < 2 * tries; ++pause) pause_core();
  }
  lock.lock();
}

[[nodiscard]] inline std::unique_lock<std::mutex> brief_lock(std::mutex& mutex) {
  std::unique_lock lock(mutex, std::defer_lock);
  lock_briefly(lock);
  return lock;
}

}  // namespace millrace
