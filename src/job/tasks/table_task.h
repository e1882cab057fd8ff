// Tables: questions about each row, and the answers in columns beside it.
#pragma once

#include <memory>

#include "job/task.h"

namespace millrace {

// Throws, listing the input's columns, if one that is wanted is not among them.
std::unique_ptr<JobTask> make_table_task(const JobSpec& spec, const Input& input, RowNumber end);

}  // namespace millrace
