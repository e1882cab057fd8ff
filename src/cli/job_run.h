// What `run` and `ray` share: the flags for a job's files and its run, and the report at its end.
#pragma once

#include <ctime>
#include <filesystem>
#include <optional>

#include "base/error.h"
#include "base/json_fwd.h"
#include "cli/command.h"
#include "job/job.h"

namespace millrace {

class JobRun {
 public:
  // Also the flags of add_job_flags. It leaves `flags` in the group for the run.
  void declare(Flags& flags, std::string input_help);

  void check_json_path() const;
  bool should_stop() const;  // On a signal, or at --stop-at.

  // After `error` has ended the job's run: writes the rows that are finished, as far as that can be done.
  static void salvage(Job& job, const Error& error);

  // Writes the output and the summary.
  ExitCode finish(Job& job) const;

  void write_json(Json json) const;  // To --json, if it was given.

  JobSpec spec;
  std::optional<double> price_per_hour;

 private:
  std::optional<std::time_t> stop_at_;
  std::filesystem::path json_path_;
};

}  // namespace millrace
