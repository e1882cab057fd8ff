// A batch job on one input and one output, which resumes where its journal left off:
//
//   Job job(spec);                                // Every refusal comes here, before a model is needed.
//   if (job.has_work()) job.run(engine, control);
//   const JobSummary summary = job.write_output();
#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "job/runner.h"
#include "job/spec.h"
#include "job/summary.h"

namespace millrace {

struct JobProgress {
  int64_t rows = 0;
  int64_t finished_rows = 0;  // Earlier runs' and failed ones included.
  int64_t failed_rows = 0;
  Usage usage;             // Of this run.
  double share_done = 0;   // Of this run's work, with each row weighed by its size.
  double job_seconds = 0;  // Of all runs so far.
};

// Rows for engines in other processes. `task` is not bound.
struct RemoteWork {
  const JobTask& task;
  std::span<const PlannedRow> rows;
  const JobStamp& stamp;
  RowSink sink;                       // On one thread at a time.
  std::function<bool()> should_stop;  // To be asked on that thread, about ten times a second.
};

using RemoteRunner = std::function<bool(const RemoteWork&)>;  // Returns false if it was stopped first.

class Job {
 public:
  // Holds the output's lock until it is destroyed. Nothing on the disk changes before `run` or `write_output`.
  explicit Job(JobSpec spec);
  ~Job();

  bool has_work() const;

  // Orders the work; it needs no engine, so it can overlap with loading one. Returns false if it was stopped.
  // `run` calls it if the caller has not.
  bool plan(const std::function<bool()>& should_stop);

  // Returns when all rows are in the journal or `control` stops it. Call it once.
  void run(Engine& engine, const RunControl& control);

  // In place of `run`. Nothing on the disk changes before the first result.
  void run_elsewhere(const RemoteRunner& runner, const std::function<bool()>& should_stop);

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
