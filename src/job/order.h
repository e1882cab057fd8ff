// What only a view of many rows allows: those with a common prefix run together, and long ones start early so that
// none is left running alone at the end.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "job/source.h"

namespace millrace {

// Rows are put in order this many at a time, which bounds the memory that it takes.
inline constexpr RowNumber kWindowRows = 1 << 19;

struct PlannedRow {
  RowNumber index = 0;  // Among the job's rows.
  float work = 0;       // A guess at its share of the time, in no particular unit.
};

struct OrderRequest {
  RowNumber first = 0;
  RowNumber end = 0;
  std::optional<size_t> model;  // Only rows that need this one. Default: any.
  bool keeps_input_order = false;

  // On any thread. It may leave the trail empty, for a row that is to be passed over.
  std::function<void(RowNumber index, Trail& trail)> trace;
  // In order, for each row.
  std::function<void(RowNumber index, const Trail& trail, bool is_planned)> note = [](RowNumber, const Trail&, bool) {};
  std::function<bool()> should_stop = [] { return false; };
};

// Returns nothing if it was stopped.
std::optional<std::vector<PlannedRow>> order_rows(const JobSource& source, const OrderRequest& request);

}  // namespace millrace
