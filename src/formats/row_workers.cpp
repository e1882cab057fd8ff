#include "formats/row_workers.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace millrace {

void RowWorkers::for_runs(size_t rows, const std::function<void(size_t first, size_t end)>& body) const {
  constexpr size_t kRun = 32;  // Two cache lines of words, for readers that transpose.
  const auto run = [&](size_t index, int /*thread*/) { body(index * kRun, std::min(rows, (index + 1) * kRun)); };
  const size_t runs = ceil_div(rows, kRun);
  // A caller that finds the pool busy is itself one of several threads that are loading.
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock.owns_lock()) {
    if (!pool_) pool_.emplace(threads_);
    pool_->parallel_for(static_cast<int64_t>(runs), run);
    return;
  }
  for (size_t index = 0; index < runs; ++index) run(index, 0);
}

}  // namespace millrace
