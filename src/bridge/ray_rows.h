// Has a Ray cluster answer the rows of a table job. Reading, the journal and the output stay in this process, so the
// workers need no shared file system, and the job resumes like any other.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/job.h"

namespace millrace {

struct RayOptions {
  std::string address;  // Default: RAY_ADDRESS, or the cluster that this machine belongs to.
  std::optional<int> workers;
  std::optional<int> batch_size;
  std::vector<std::string> engine_flags;  // As each worker's engine is to read them.
};

// For Job::run_elsewhere. `spec` and `options` must outlive it.
RemoteRunner ray_runner(const JobSpec& spec, const RayOptions& options);

}  // namespace millrace
