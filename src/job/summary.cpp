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
      fmt::format("{} of {} rows are finished", format_count(summary.finished_rows), format_count(summary.rows));
  const auto add = [&](int64_t count, std::string_view what) {
    if (count > 0) text += fmt::format("; {} {}", format_count(count), what);
  };
  add(summary.failed_rows, fmt::format("failed (the first at line {})", summary.first_failed_line));
  add(summary.length_rows, "hit the token limit (finish_reason length)");
  add(summary.repetition_rows, "stopped for repeating themselves");
  add(summary.truncated_rows, "truncated");
  add(summary.duplicate_rows, "answered as duplicates");
  add(summary.resumed_rows, "kept from before");
  return text + ".";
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

std::string describe_grades(const Grades& grades) {
  std::string text = fmt::format("Accuracy: {:.2f}% ({} of {}).", 100 * accuracy_of(grades), format_count(grades.right),
                                 format_count(grades.graded));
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
  json["finished_rows"] = summary.finished_rows;
  json["failed_rows"] = summary.failed_rows;
  json["resumed_rows"] = summary.resumed_rows;
  json["duplicate_rows"] = summary.duplicate_rows;
  json["length_rows"] = summary.length_rows;
  json["repetition_rows"] = summary.repetition_rows;
  json["truncated_rows"] = summary.truncated_rows;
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
  json["accuracy"] = summary.grades.graded > 0 ? Json(accuracy_of(summary.grades)) : Json();
  return json;
}

std::string describe_summary(const JobSummary& summary, std::optional<double> price_per_hour) {
  std::string text = describe_rows(summary);
  if (summary.usage.prompt_tokens > 0) text += "\n" + describe_effort(summary, price_per_hour);
  if (summary.grades.graded > 0) text += "\n" + describe_grades(summary.grades);
  return text;
}

std::string format_cost(double seconds, double price_per_hour) {
  const double cost = seconds / 3600 * price_per_hour;
  return fmt::format("{:.{}f}", cost, cost < 1 ? 4 : 2);
}

}  // namespace millrace
