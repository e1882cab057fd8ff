// Counts a job's tokens, in the order in which it would run, without running it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "job/job_shape.h"
#include "job/plan.h"
#include "job/task.h"

namespace millrace {

// A count of rows, with the lines of the first few.
struct RowTally {
  int64_t count = 0;
  std::vector<int64_t> lines;
  std::string first_reason;
};

struct JobSurvey {
  std::vector<PlannedRow> order;  // The rows that can run, less their duplicates.
  int64_t rows = 0;
  int64_t duplicate_rows = 0;
  RowTally too_long;
  RowTally invalid;
  RowTally truncated;
  int context = 0;
  int64_t prompt_tokens = 0;  // Of all rows that can run.
  int64_t shared_tokens = 0;  // Of those that do run, what the prefix cache saves.
  int median_prompt_tokens = 0;
  int longest_prompt_tokens = 0;
  JobShape shape;  // With every answer at its limit.
};

// `plan` covers all of the source's rows. Binds the source's task.
JobSurvey survey_job(JobSource& source, const Plan& plan, const EngineView& engine);

// The same for a model whose tokenizer is not at hand, by a rule of thumb for English.
// Of the rows that would fail, it finds only those that cannot be read.
JobSurvey survey_job_text(const JobSource& source, const Plan& plan, const JobSpec& spec, int context);

}  // namespace millrace
