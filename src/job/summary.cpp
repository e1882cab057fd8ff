#include "job/summary.h"

#include <fmt/format.h>

#include <cmath>

#include "base/json.h"
#include "base/progress.h"

namespace millrace {
namespace {

double accuracy_of(const Grades& grades) {
  return static_cast<double>(grades.right) / static_cast<double>(grades.graded);
}

std::string describe_rows(const JobSummary& summary) {
  std::string text =
      fmt::format("{} of {} rows are finished", format_count(summary.counts.finished_rows), format_count(summary.rows));
  const auto add = [&](int64_t count, std::string_view what) {
    if (count > 0) text += fmt::format("; {} {}", format_count(count), what);
  };
  add(summary.counts.failed_rows, fmt::format("failed (the first at {})", summary.counts.first_failure));
  add(summary.counts.length_rows, "hit the token limit (finish_reason length)");
  add(summary.counts.repetition_rows, "stopped for repeating themselves");
  add(summary.counts.field_cut_rows, "had a field cut at its maxLength (finish_reason field_cut)");
  add(summary.counts.truncated_rows, "truncated");
  add(summary.counts.duplicate_rows, "answered as duplicates");
  add(summary.counts.resumed_rows, "kept from before");
  add(summary.short_rows, "had fewer cells than the header");
  add(summary.blank_rows, "blank rows were skipped");
  add(summary.counts.escaped_cells, "cells got a ' in front, so that no spreadsheet runs them");
  return text + fmt::format(".\nAnswers: {} new, {} reused.", format_count(summary.new_answers),
                            format_count(summary.counts.reused_answers));
}

std::string describe_effort(const JobSummary& summary, std::optional<double> price_per_hour) {
  const Usage& usage = summary.usage;
  const double rate = static_cast<double>(usage.prompt_tokens + usage.output_tokens) / summary.run_seconds;
  return fmt::format("{} prompt tokens ({} cached) and {} output tokens at {} tokens/s; {} in all{}.",
                     format_count(usage.prompt_tokens), format_count(usage.cached_tokens),
                     format_count(usage.output_tokens), format_count(std::llround(rate)),
                     format_duration(summary.seconds),
                     price_per_hour ? ", at a cost of " + format_cost(summary.seconds, *price_per_hour) : "");
}

std::string describe_grades(const std::string& column, const Grades& grades) {
  std::string text = fmt::format("Accuracy{}{}: {:.2f}% ({} of {}).", column.empty() ? "" : " of ", column,
                                 100 * accuracy_of(grades), format_count(grades.right), format_count(grades.graded));
  if (grades.unknown_labels > 0) {
    text += fmt::format(" {} gold values are none of the labels.", format_count(grades.unknown_labels));
  }
  return text;
}

}  // namespace

Json summary_json(const JobSummary& summary, std::optional<double> price_per_hour) {
  const auto cost = [&](double seconds) { return price_per_hour ? Json(seconds / 3600 * *price_per_hour) : Json(); };
  Json json;
  json["format"] = 1;
  json["finished"] = !summary.was_stopped;
  json["rows"] = summary.rows;
  json["finished_rows"] = summary.counts.finished_rows;
  json["failed_rows"] = summary.counts.failed_rows;
  json["resumed_rows"] = summary.counts.resumed_rows;
  json["duplicate_rows"] = summary.counts.duplicate_rows;
  json["length_rows"] = summary.counts.length_rows;
  json["repetition_rows"] = summary.counts.repetition_rows;
  json["field_cut_rows"] = summary.counts.field_cut_rows;
  json["truncated_rows"] = summary.counts.truncated_rows;
  json["short_rows"] = summary.short_rows;
  json["blank_rows"] = summary.blank_rows;
  json["escaped_cells"] = summary.counts.escaped_cells;
  json["new_answers"] = summary.new_answers;
  json["reused_answers"] = summary.counts.reused_answers;
  json["prompt_tokens"] = summary.usage.prompt_tokens;
  json["cached_tokens"] = summary.usage.cached_tokens;
  json["output_tokens"] = summary.usage.output_tokens;
  json["seconds"] = summary.seconds;
  json["read_seconds"] = summary.read_seconds;
  json["run_seconds"] = summary.run_seconds;
  json["write_seconds"] = summary.write_seconds;
  json["cost"] = cost(summary.seconds);
  json["job_seconds"] = summary.job_seconds;
  json["job_cost"] = cost(summary.job_seconds);
  Grades all;
  for (const auto& [column, grades] : summary.counts.grades) {
    all += grades;
    if (!column.empty() && grades.graded > 0) json["accuracy_by_column"][column] = accuracy_of(grades);
  }
  json["accuracy"] = all.graded > 0 ? Json(accuracy_of(all)) : Json();
  return json;
}

std::string describe_summary(const JobSummary& summary, std::optional<double> price_per_hour) {
  std::string text = describe_rows(summary);
  if (summary.usage.prompt_tokens > 0) text += "\n" + describe_effort(summary, price_per_hour);
  for (const auto& [column, grades] : summary.counts.grades) {
    if (grades.graded > 0) text += "\n" + describe_grades(column, grades);
  }
  return text;
}

std::string format_cost(double seconds, double price_per_hour) {
  const double cost = seconds / 3600 * price_per_hour;
  return fmt::format("{:.{}f}", cost, cost < 1 ? 4 : 2);
}

}  // namespace millrace
