// How far a job has come, and what this run of it took.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/json_fwd.h"
#include "job/task.h"

namespace millrace {

// Of one column's successful answers. Empty unless it has labels.
struct LabelTally {
  std::string column;
  int64_t rows = 0;
  std::map<std::string, int64_t> rows_by_label;
  int64_t proxy_rows = 0;
  int64_t scored_rows = 0;
  double labels_probability = 0;  // The sum over those.
};

struct CascadeSummary {
  size_t column = 0;
  CascadeGoal goal;
  std::vector<std::string> labels;
  CascadeRecord record;
};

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
  std::vector<LabelTally> labels;                      // By column.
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
  std::vector<CascadeSummary> cascades;

  // Of this run:
  bool was_stopped = false;
  int64_t new_answers = 0;
  Usage usage;              // Of those.
  double seconds = 0;       // From the job's opening on; loading the model counts.
  double read_seconds = 0;  // Scanning the input and planning.
  double run_seconds = 0;
  double write_seconds = 0;
  double fit_seconds = 0;               // What cascades spent on their own arithmetic.
  std::optional<double> saved_seconds;  // By them, if this run timed their large models.
};

// The object that --json writes.
Json summary_json(const JobSummary& summary, std::optional<double> price_per_hour);

// A few lines for a person.
std::string describe_summary(const JobSummary& summary, std::optional<double> price_per_hour);

// With enough digits to show a small amount. It has no currency: that is the price's.
std::string format_cost(double seconds, double price_per_hour);

}  // namespace millrace
