// From a sample that ran on an engine to the time of the whole job, for `run --dry-run`.
#pragma once

#include "engine/engine.h"
#include "job/look/job_shape.h"

namespace millrace {

// How many times as long as `sample` the `job` takes on `engine`. A sample fills the batches less well than a long job,
// and has other lengths, so this is not their ratio in rows or in tokens.
double time_ratio(const Engine& engine, const JobShape& sample, const JobShape& job);

}  // namespace millrace
