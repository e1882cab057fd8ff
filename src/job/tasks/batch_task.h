// OpenAI batch files: each line is a request, and gets a line in the output or in the errors file.
#pragma once

#include <memory>

#include "job/task.h"

namespace millrace {

std::unique_ptr<JobTask> make_batch_task(const JobSpec& spec, const Input& input, RowNumber end);

}  // namespace millrace
