// What `run` and `ray` share: the flags for a job's files and its run, the run itself, and the report at its end.
#pragma once

#include <ctime>
#include <filesystem>
#include <optional>

#include "base/json_fwd.h"
#include "cli/command.h"
#include "job/job.h"
#include "job/settings/job_flags.h"

namespace millrace {

class JobRun {
 public:
  // It leaves `flags` in the group for the run. The models' flags come from `declare_models`, last.
  void declare(Flags& flags, std::string input_help);
  void declare_models(Flags& flags);

  // Once the arguments are read. From then on a signal stops the job.
  JobSpec& complete();

  using Open = std::function<std::shared_ptr<Answerer>(const ModelChoice&, const AnswerSettings&, int64_t rows_left)>;
  ExitCode run(const Open& open);

  void write_json(Json json) const;  // To --json, if it was given.

  std::optional<double> price_per_hour;

 private:
  bool should_stop() const;  // On a signal, or at --stop-at.
  void run_rows(Job& job, const Open& open);
  ExitCode finish(Job& job) const;

  Flags* flags_ = nullptr;
  JobFlags job_;
  ModelSettings model_;
  std::optional<std::time_t> stop_at_;
  std::filesystem::path json_path_;
  int progress_descriptor_ = -1;

  // It outlives the job, so that an engine that hangs cannot keep the job from ending.
  std::shared_ptr<std::shared_ptr<Answerer>> answerer_ = std::make_shared<std::shared_ptr<Answerer>>();
};

}  // namespace millrace
