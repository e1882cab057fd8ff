// Shares out the learning's loops in blocks of one size, so that the number of threads changes no bit of a result.
#pragma once

#include <cstdint>
#include <functional>

namespace millrace {

// Calls `work` for each run of `size` of the `count` items. Not from inside another such call.
void in_blocks(int64_t count, int64_t size, const std::function<void(int64_t first, int64_t count)>& work);

}  // namespace millrace
