// Tables: one question about each row, and the answer in columns beside it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "job/task.h"

namespace millrace {

// The columns that the prompt and the flags name.
std::vector<std::string> wanted_columns(const TableSpec& table);

// Throws, listing the columns, if one that is wanted is not among them. `input` must outlive it.
std::unique_ptr<JobTask> make_table_task(const JobSpec& spec, const Input& input);

}  // namespace millrace
