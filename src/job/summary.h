// How far a job has come, and what this run of it took.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/json_fwd.h"
#include "openai/call_result.h"

namespace millrace {

struct Grades {
  int64_t right = 0;
  int64_t graded = 0;          // Finished rows that have a gold value.
  int64_t unknown_labels = 0;  // Those whose gold value is none of the labels.
};

struct JobSummary {
  // Of the whole job:
  int64_t rows = 0;
  int64_t finished_rows = 0;  // The failed ones included.
  int64_t failed_rows = 0;
  int64_t length_rows = 0;
  int64_t repetition_rows = 0;
  int64_t truncated_rows = 0;
  int64_t first_failed_line = 0;
  Grades grades;
  double job_seconds = 0;

  // Of this run:
  bool was_stopped = false;
  int64_t resumed_rows = 0;    // Finished before it, and not done again.
  int64_t duplicate_rows = 0;  // Given the result of an equal row.
  Usage usage;                 // Of the rows that the engine ran.
  double seconds = 0;          // From the job's opening on; loading the model counts.
  double read_seconds = 0;     // Scanning the input and planning.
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
