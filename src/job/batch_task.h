// OpenAI batch files: each line is a request, and gets a line in the output or in the errors file.
#pragma once

#include <memory>
#include <span>

#include "job/task.h"

namespace millrace {

// `input` must outlive it.
std::unique_ptr<JobTask> make_batch_task(const JobSpec& spec, const Input& input, std::span<const RowNumber> rows);

}  // namespace millrace
