#include "backend/cuda/gemm/mma_plan.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"

namespace millrace::cuda {

int choose_mma_tile(const Target& target, int rows, int cols, bool fp8_input) {
  // Smaller tiles load more for each product. These are their costs by area, relative to the largest.
  constexpr std::array<double, kMmaTiles> kCost = {3.0, 1.5, 1.0};
  std::array<double, kMmaTiles> times{};
  for (int i = 0; i < kMmaTiles; ++i) {
    const MmaTile tile = mma_tile(i, fp8_input);
    const int waves = ceil_div(ceil_div(rows, tile.rows) * ceil_div(cols, tile.cols), target.sm_count);
    times[i] = kCost[i] * waves * tile.rows * tile.cols;
  }
  return rows <= mma_tile(0, fp8_input).rows ? 0 : static_cast<int>(std::ranges::min_element(times) - times.begin());
}

}  // namespace millrace::cuda
