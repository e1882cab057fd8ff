// Which rows of the input a job covers.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "table/row.h"

namespace millrace {

struct Shard {
  int index = 0;
  int count = 1;
};

// Applied in this order.
struct Selection {
  std::optional<int64_t> limit;
  std::optional<int64_t> sample;
  Shard shard;
};

// In input order. A shard is a run of neighbours, so the shards' outputs follow one another.
class SelectedRows {
 public:
  SelectedRows(RowNumber input_rows, const Selection& selection, uint64_t seed);

  RowNumber size() const { return size_; }
  RowNumber operator[](RowNumber index) const { return sample_.empty() ? first_ + index : sample_[first_ + index]; }
  RowNumber end() const { return size_ == 0 ? 0 : (*this)[size_ - 1] + 1; }  // Past the last of them.

  void keep_first(int64_t count);
  std::vector<RowNumber> list() const;

 private:
  std::vector<RowNumber> sample_;
  RowNumber first_ = 0;
  RowNumber size_ = 0;
};

}  // namespace millrace
