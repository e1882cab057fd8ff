#include "job/summary.h"

#include <fmt/format.h>

#include <cmath>

#include "base/json.h"
#include "base/json_optional.h"
#include "base/progress.h"

namespace millrace {
namespace {

std::string of_column(const std::string& column) { return column.empty() ? "" : " of " + column; }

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
  std::string text = fmt::format("Accuracy{}: {:.2f}% ({} of {}).", of_column(column), 100 * accuracy_of(grades),
                                 format_count(grades.right), format_count(grades.graded));
  if (grades.unknown_labels > 0) {
    text += fmt::format(" {} gold values are none of the labels.", format_count(grades.unknown_labels));
  }
  return text;
}

// Signs that a model answers without reading the rows.
std::string describe_labels(const LabelTally& tally) {
  constexpr int64_t kFewestRows = 50;
  std::string text;
  for (const auto& [label, rows] : tally.rows_by_label) {
    if (tally.rows < kFewestRows || 20 * rows < 19 * tally.rows) continue;
    text += fmt::format(
        "\n{} of {} rows got the label {}{}. If that is not expected, the model may favour it: try --examples or "
        "--calibrate.",
        format_count(rows), format_count(tally.rows), json_string(label), of_column(tally.column));
  }
  if (2 * tally.labels_probability < static_cast<double>(tally.scored_rows)) {
    text += fmt::format(
        "\nLeft to itself, the model would write one of the labels{} for only {:.0f}% of the rows. Name them in the "
        "prompt, and ask for one alone.",
        of_column(tally.column), 100 * tally.labels_probability / static_cast<double>(tally.scored_rows));
  }
  return text;
}

double agreement_bound(const CascadeSummary& cascade, const LabelTally& tally) {
  const int64_t rows = std::max(cascade.record.rows, int64_t{1});
  return 1 - static_cast<double>(std::min(cascade.record.allowed_disagreements, tally.proxy_rows)) /
                 static_cast<double>(rows);
}

std::string describe_cascade(const CascadeSummary& cascade, const LabelTally& tally) {
  const CascadeRecord& record = cascade.record;
  std::string text = fmt::format("\nCascade{}: the model answered {} rows, and the proxy {}.", of_column(tally.column),
                                 format_count(tally.rows - tally.proxy_rows), format_count(tally.proxy_rows));
  if (!record.reason.empty())
    text +=
        fmt::format(" {} went to the model, as {}.", tally.proxy_rows > 0 ? "The newest rows" : "All", record.reason);
  if (tally.proxy_rows == 0) return text;
  text += fmt::format(" At least {:.2f}% have the model's label, at a risk of {}.",
                      std::floor(1e4 * agreement_bound(cascade, tally) + 1e-6) / 100, cascade.goal.risk);
  std::vector<std::pair<double, size_t>> recalls;
  for (size_t label = 0; label < std::min(record.recalls.size(), cascade.labels.size()); ++label) {
    if (!std::isnan(record.recalls[label].share)) recalls.emplace_back(record.recalls[label].share, label);
  }
  std::ranges::sort(recalls);
  for (size_t i = 0; i < std::min<size_t>(recalls.size(), 3); ++i) {
    const auto& [share, low, high] = record.recalls[recalls[i].second];
    text += fmt::format("{} {:.0f}% ({:.0f} to {:.0f}) for {}", i == 0 ? "\nThe lowest recalls are about" : ",",
                        100 * share, 100 * low, 100 * high, json_string(cascade.labels[recalls[i].second]));
  }
  return recalls.empty() ? text : text + ".";
}

void add_cascades_json(const JobSummary& summary, Json& json) {
  int64_t model_rows = 0;
  int64_t proxy_rows = 0;
  double bound = 1;
  for (const CascadeSummary& cascade : summary.cascades) {
    const LabelTally& tally = summary.counts.labels[cascade.column];
    const CascadeRecord& record = cascade.record;
    Json recalls = Json::object();
    Json ranges = Json::object();
    for (size_t label = 0; tally.proxy_rows > 0 && label < std::min(record.recalls.size(), cascade.labels.size());
         ++label) {
      const auto& [share, low, high] = record.recalls[label];
      recalls[cascade.labels[label]] = std::isnan(share) ? Json() : Json(share);
      ranges[cascade.labels[label]] = std::isnan(share) ? Json() : Json::array({low, high});
    }
    json["cascades"][tally.column.empty() ? "output" : tally.column] = {
        {"model_rows", tally.rows - tally.proxy_rows},
        {"proxy_rows", tally.proxy_rows},
        {"agreement_bound", agreement_bound(cascade, tally)},
        {"training_rows", record.training_rows},
        {"audited_rows", record.audited_rows},
        {"estimated_recall", recalls},
        {"recall_range", ranges},
        {"reason", record.reason.empty() ? Json() : Json(record.reason)}};
    model_rows += tally.rows - tally.proxy_rows;
    proxy_rows += tally.proxy_rows;
    bound = std::min(bound, agreement_bound(cascade, tally));
  }
  json.update({{"model_rows", model_rows},
               {"proxy_rows", proxy_rows},
               {"agreement_bound", bound},
               {"fit_seconds", summary.fit_seconds},
               {"saved_seconds", value_or_null(summary.saved_seconds)}});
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
  if (!summary.cascades.empty()) {
    add_cascades_json(summary, json);
    json["saved_cost"] = summary.saved_seconds ? cost(*summary.saved_seconds) : Json();
  }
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
  for (const LabelTally& tally : summary.counts.labels) text += describe_labels(tally);
  for (const CascadeSummary& cascade : summary.cascades)
    text += describe_cascade(cascade, summary.counts.labels[cascade.column]);
  if (const std::optional<double> saved = summary.saved_seconds) {
    text += fmt::format("\nThat {} about {}{}, with the proxy's time and the fitting counted.",
                        *saved >= 0 ? "saved" : "lost", format_duration(std::abs(*saved)),
                        price_per_hour ? ", at a cost of " + format_cost(std::abs(*saved), *price_per_hour) : "");
  }
  return text;
}

std::string format_cost(double seconds, double price_per_hour) {
  const double cost = seconds / 3600 * price_per_hour;
  return fmt::format("{:.{}f}", cost, cost < 1 ? 4 : 2);
}

}  // namespace millrace
