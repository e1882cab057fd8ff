// A batch job on one input and one output. It asks only for the answers that its journal lacks:
//
//   Job job(spec);                       // Every refusal comes here, before a model is loaded.
//   if (job.has_work()) job.run(control);
//   const JobSummary summary = job.write_output();
#pragma once

#include <filesystem>
#include <memory>

#include "job/runner.h"
#include "job/spec.h"
#include "job/summary.h"

namespace millrace {

class Job {
 public:
  // Holds the journal's lock until it is destroyed.
  explicit Job(JobSpec spec);
  ~Job();

  bool has_work() const;

  // Returns when all answers are in the journal or `control` stops it. Call it once.
  void run(const RunControl& control);

  // Writes the rows that are finished, unless the files already hold just those. Also of use after `run` has thrown.
  JobSummary write_output();

  JobProgress progress() const;  // Safe on any thread.

  const std::filesystem::path& errors_path() const;  // Empty if failed rows get no file of their own.

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// For a job that starts now. SOURCE_DATE_EPOCH replaces the clock.
JobStamp new_job_stamp(const EngineOptions& engine);

}  // namespace millrace
