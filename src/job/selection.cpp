#include "job/selection.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"

namespace millrace {

std::vector<RowNumber> select_rows(RowNumber input_rows, const Selection& selection, uint64_t seed) {
  std::vector<RowNumber> rows(std::min<int64_t>(input_rows, selection.limit.value_or(input_rows)));
  std::iota(rows.begin(), rows.end(), 0);
  if (selection.sample && *selection.sample < std::ssize(rows)) {
    // The rows with the lowest draws, so that a larger sample holds every smaller one.
    const uint64_t key = random_bits(seed, UINT64_MAX - 1);
    std::ranges::nth_element(rows, rows.begin() + *selection.sample, {},
                             [key](RowNumber row) { return random_bits(key, row); });
    rows.resize(*selection.sample);
    std::ranges::sort(rows);
  }
  const auto start_of = [&](int shard) { return rows.begin() + std::ssize(rows) * shard / selection.shard.count; };
  return {start_of(selection.shard.index), start_of(selection.shard.index + 1)};
}

}  // namespace millrace
