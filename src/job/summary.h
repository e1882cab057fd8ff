// How far a job has come, and what this run of it took.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/json_fwd.h"
#include "job/task.h"

namespace millrace {

// Of the rows that are finished.
struct RowCounts {
  int64_t finished_rows = 0;  // The failed ones included.
  int64_t failed_rows = 0;
  int64_t length_rows = 0;
  int64_t repetition_rows = 0;
  int64_t field_cut_rows = 0;
  int64_t truncated_rows = 0;
  int64_t resumed_rows = 0;    // Answers from before this run completed them.
  int64_t duplicate_rows = 0;  // Given the answers that this run got for equal rows.
  int64_t reused_answers = 0;
  int64_t escaped_cells = 0;
  std::string first_failure;                           // Its place.
  std::vector<std::pair<std::string, Grades>> grades;  // By column.
};

struct JobSummary {
  // Of the whole job:
  int64_t rows = 0;
  int64_t blank_rows = 0;
  int64_t short_rows = 0;
  RowCounts counts;
  double job_seconds = 0;

  // Of this run:
  bool was_stopped = false;
  int64_t new_answers = 0;
  Usage usage;              // Of those.
  double seconds = 0;       // From the job's opening on; loading the model counts.
  double read_seconds = 0;  // Scanning the input and planning.
  double run_seconds = 0;
  double write_seconds = 0;
};

// The object that --json writes.
Json summary_json(const JobSummary& summary, std::optional<double> price_per_hour);

// A few lines for a person.
std::string describe_summary(const JobSummary& summary, std::optional<double> price_per_hour);

// With enough digits to show a small amount. It has no currency: that is the price's.
std::string format_cost(double seconds, double price_per_hour);

}  // namespace millrace
