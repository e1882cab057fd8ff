// One row of a table job, worked out as far as the stored answers go.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "job/task.h"
#include "job/tasks/columns.h"

namespace millrace {

// What, besides a row's prompt, says which answer is a column's.
struct ColumnKeys {
  Digest question;
  Digest proxy;         // With a cascade: the same for the proxy's vectors,
  std::string cascade;  // and for the verdicts.

  // Where answers are sampled, rows that are alike each get their own. So they do with verdicts.
  std::vector<ValuePath> roots;                     // The input's values on which its prompt depends.
  std::unordered_map<RowNumber, uint32_t> repeats;  // How many earlier rows have the same, where any has.
};

Digest digest_of_roots(const TableRow& row, std::span<const ValuePath> roots);

struct ColumnResult {
  enum class State : uint8_t { waiting, skipped, failed, done } state = State::waiting;
  Answer answer;        // It has no error where the failure is another column's.
  uint64_t offset = 0;  // Of the answer in the store, if it is a vector.
  int chunks = 1;
  bool is_proxys = false;
};

// The value of a field as JSON; empty for null.
std::string field_json(const ColumnResult& result, Field field);

// One result for each column.
std::vector<ColumnResult> work_out_row(const ColumnPlan& plan, std::span<const ColumnKeys> keys, const TableRow& cells,
                                       RowNumber row, Trail& trail);

}  // namespace millrace
