// The steps that the scheduler would make of a job, in closed form: running it would take too long for the hundreds of
// options in a plan. The tests hold this against the real one.
#pragma once

#include <cstdint>
#include <vector>

#include "job/look/job_shape.h"
#include "plan/cost/deployment.h"

namespace millrace {

// So many steps of one mean size.
struct StepRun {
  double steps = 0;
  double rows = 0;
  double output_rows = 0;
};

std::vector<StepRun> forecast_steps(const JobShape& job, const Deployment& deployment);

// How many of the job's sequences the cache holds at their full length.
int64_t cached_sequences(const JobShape& job, const Deployment& deployment);

}  // namespace millrace
