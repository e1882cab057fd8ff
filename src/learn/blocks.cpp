#include "learn/blocks.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/thread_pool.h"

namespace millrace {

void in_blocks(int64_t count, int64_t size, const std::function<void(int64_t first, int64_t count)>& work) {
  // Many loops are shorter than the start of a thread, and none has blocks for more threads than these.
  constexpr int kMostThreads = 16;
  thread_local ThreadPool pool(std::min(default_thread_count(), kMostThreads));
  pool.parallel_for(ceil_div(count, size),
                    [&](int64_t block, int /*thread*/) { work(block * size, std::min(size, count - block * size)); });
}

}  // namespace millrace
