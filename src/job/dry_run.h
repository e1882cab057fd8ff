// A look at a job before paying for it. It writes no file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "job/task.h"

namespace millrace {

class Engine;

// A count of rows, with the lines of the first few.
struct RowTally {
  int64_t count = 0;
  std::vector<int64_t> lines;
  std::string first_reason;
};

struct DryRun {
  std::string first_prompt;  // As the model sees it.
  int64_t first_prompt_line = 0;
  int64_t rows = 0;
  int64_t duplicate_rows = 0;
  RowTally too_long;
  RowTally invalid;
  RowTally truncated;
  int context = 0;
  int64_t prompt_tokens = 0;  // Of all rows that can run.
  int median_prompt_tokens = 0;
  int longest_prompt_tokens = 0;

  // Scaled up from a sample that really ran. Absent if too little of it ended in time.
  int64_t sampled_rows = 0;
  std::optional<double> seconds;
  std::optional<int64_t> output_tokens;
};

DryRun dry_run(JobSource& source, Engine& engine);

std::string describe_dry_run(const DryRun& report, std::optional<double> price_per_hour);
Json dry_run_json(const DryRun& report, std::optional<double> price_per_hour);

}  // namespace millrace
