// A look at a job before paying for it. It writes no file, and calls a server only for a cascade's pilot.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/json_fwd.h"
#include "job/look/survey.h"

namespace millrace {

// Of one model's part of the job.
struct DryRun : JobSurvey {
  std::string model;
  bool is_remote = false;
  std::string first_prompt_text;  // As the model sees it.
  std::string first_prompt_place;

  // Scaled up from a sample that really ran. Absent if too little of it ended in time.
  int64_t sampled_rows = 0;
  std::optional<double> seconds;
  std::optional<int64_t> output_tokens;

  // For the large model of a cascade: the share of the rows that a pilot expects it to get. The rest is about all rows.
  std::optional<double> cascade_share;
};

// How many times as long as `sample` the `job` takes.
using TimeRatio = std::function<double(const Engine& engine, const JobShape& sample, const JobShape& job)>;

// It loads the models one after another. Answers that the job's journal holds are left out.
std::vector<DryRun> dry_run(const JobSpec& spec, const TimeRatio& time_ratio);

std::string describe_dry_run(std::span<const DryRun> reports, std::optional<double> price_per_hour);
Json dry_run_json(std::span<const DryRun> reports, std::optional<double> price_per_hour);

}  // namespace millrace
