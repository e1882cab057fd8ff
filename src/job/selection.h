// Which rows of the input a job covers.
#pragma once

#include <cstdint>
#include <vector>

#include "job/spec.h"
#include "table/input.h"

namespace millrace {

// In input order. A shard is a run of neighbours, so the shards' outputs follow one another.
std::vector<RowNumber> select_rows(RowNumber input_rows, const Selection& selection, uint64_t seed);

}  // namespace millrace
