// What only a view of the whole job allows: equal rows run once, rows with a common prefix run together, and long
// rows start early so that none is left running alone at the end.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "job/task.h"

namespace millrace {

struct PlannedRow {
  RowNumber row = 0;
  float work = 0;  // A guess at its share of the time, in no particular unit.
};

struct Plan {
  std::vector<PlannedRow> order;
  std::vector<RowNumber> originals;  // Ascending. twins[i] takes the result of originals[i].
  std::vector<RowNumber> twins;

  std::span<const RowNumber> twins_of(RowNumber row) const;
};

double total_work(std::span<const PlannedRow> rows);

// Reads each of `rows` once. Returns nothing if `should_stop` came true meanwhile.
std::optional<Plan> make_plan(const JobSource& source, std::span<const RowNumber> rows,
                              const std::function<bool()>& should_stop);

}  // namespace millrace
