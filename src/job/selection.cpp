#include "job/selection.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"

namespace millrace {

SelectedRows::SelectedRows(RowNumber input_rows, const Selection& selection, uint64_t seed) {
  int64_t count = std::min<int64_t>(input_rows, selection.limit.value_or(input_rows));
  if (selection.sample && *selection.sample < count) {
    // The rows with the lowest draws, so that a larger sample holds every smaller one.
    sample_.resize(count);
    std::iota(sample_.begin(), sample_.end(), 0);
    const uint64_t key = random_bits(seed, UINT64_MAX - 1);
    count = *selection.sample;
    std::ranges::nth_element(sample_, sample_.begin() + count, {},
                             [key](RowNumber row) { return random_bits(key, row); });
    sample_.resize(count);
    sample_.shrink_to_fit();
    std::ranges::sort(sample_);
  }
  const Shard& shard = selection.shard;
  first_ = count * shard.index / shard.count;
  size_ = count * (shard.index + 1) / shard.count - first_;
}

void SelectedRows::keep_first(int64_t count) { size_ = std::min<int64_t>(size_, count); }

std::vector<RowNumber> SelectedRows::list() const {
  std::vector<RowNumber> rows(size_);
  for (RowNumber i = 0; i < size_; ++i) rows[i] = (*this)[i];
  return rows;
}

}  // namespace millrace
