// How a job stands before it runs: which rows the stored answers complete, and whether its output would lose any.
#pragma once

#include <cstdint>
#include <vector>

#include "job/source.h"

namespace millrace {

struct Census {
  std::vector<bool> is_pending;  // For each of the job's rows.
  int64_t finished_rows = 0;
  int64_t failed_rows = 0;  // Among those.
};

// If there is a `guarded` output, throws unless every successful answer in it is one that the job still uses.
Census take_census(const JobSource& source, const AnswerStore& store, const Lookup& lookup,
                   const OutputRecord* guarded);

// Rows that an input's growth has moved into this shard have their answers in the journals of the others. Copies them
// from those that lie in the same folder.
void borrow_from_shards(const JobSource& source, AnswerStore& store, const std::filesystem::path& journal,
                        const Lookup& lookup);

}  // namespace millrace
