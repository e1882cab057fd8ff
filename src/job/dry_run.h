// A look at a job before paying for it. It writes no file.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "base/json_fwd.h"
#include "job/survey.h"

namespace millrace {

class Engine;

struct DryRun : JobSurvey {
  std::string first_prompt;  // As the model sees it.
  int64_t first_prompt_line = 0;

  // Scaled up from a sample that really ran. Absent if too little of it ended in time.
  int64_t sampled_rows = 0;
  std::optional<double> seconds;
  std::optional<int64_t> output_tokens;
};

// How many times as long as `sample` the `job` takes.
using TimeRatio = std::function<double(const Engine& engine, const JobShape& sample, const JobShape& job)>;

DryRun dry_run(JobSource& source, Engine& engine, const TimeRatio& time_ratio);

std::string describe_dry_run(const DryRun& report, std::optional<double> price_per_hour);
Json dry_run_json(const DryRun& report, std::optional<double> price_per_hour);

}  // namespace millrace
