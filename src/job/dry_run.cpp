#include "job/dry_run.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <mutex>

#include "base/arithmetic.h"
#include "base/json.h"
#include "base/progress.h"
#include "base/thread_pool.h"
#include "base/utf8.h"
#include "engine/engine_view.h"
#include "engine/validation.h"
#include "job/job.h"
#include "job/stopwatch.h"
#include "text/text_model.h"

namespace millrace {
namespace {

constexpr size_t kLinesListed = 10;
constexpr size_t kSampleRunRows = 8;  // Neighbours in the plan share prefixes, as they will in the job.
constexpr double kEnoughSampleSeconds = 1.5;
constexpr double kMaxSampleSeconds = 60;

struct RowSurvey {
  int tokens = 0;
  bool truncated = false;
  std::optional<Error> error;
};

RowSurvey survey_row(const JobTask& task, RowNumber row, const Engine& engine) {
  try {
    const PreparedRow prepared = task.prepare(row);
    RowSurvey survey{.truncated = prepared.truncated};
    for (const Request& request : prepared.call.requests) {
      validate_request(request, engine.info(), static_cast<int>(engine.options().adapters.size()),
                       engine.text() != nullptr, 0);
      survey.tokens += static_cast<int>(request.prompt.size());
    }
    return survey;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::failure) throw;
    return {.error = error};
  }
}

void add_to_tally(RowTally& tally, int64_t line, std::string_view reason) {
  if (tally.count++ == 0) tally.first_reason = reason;
  if (tally.lines.size() < kLinesListed) tally.lines.push_back(line);
}

std::string spell_prompt(const PreparedRow& row) {
  const std::vector<Token>& prompt = row.call.requests.front().prompt;
  if (!row.call.format.text) return fmt::format("{}", fmt::join(prompt, " "));
  std::string text;
  for (const Token token : prompt) text += row.call.format.text->tokenizer().bytes(token);
  // A row's text must not steer the terminal.
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; }, '?');
  return replace_invalid_utf8(text);
}

// Tokenises every row, and returns those that can run.
std::vector<RowNumber> survey_rows(const JobSource& source, const Engine& engine, DryRun& report) {
  ThreadPool pool(row_thread_count());
  Progress progress("Counting tokens", report.rows, "rows");
  std::vector<RowNumber> runnable;
  std::vector<int> lengths;
  for (std::span<const RowNumber> rest = source.rows; !rest.empty();) {
    const auto batch = first_batch(rest, [&](RowNumber row) { return source.input.size(row); });
    std::vector<RowSurvey> surveys(batch.size());
    pool.parallel_for(std::ssize(batch),
                      [&](int64_t i, int) { surveys[i] = survey_row(*source.task, batch[i], engine); });
    for (size_t i = 0; i < batch.size(); ++i) {
      const int64_t line = source.input.line(batch[i]);
      if (const std::optional<Error>& error = surveys[i].error) {
        add_to_tally(error->code() == "context_length_exceeded" ? report.too_long : report.invalid, line,
                     error->what());
        continue;
      }
      if (surveys[i].truncated) add_to_tally(report.truncated, line, "");
      runnable.push_back(batch[i]);
      lengths.push_back(surveys[i].tokens);
      report.prompt_tokens += surveys[i].tokens;
    }
    rest = rest.subspan(batch.size());
    progress.advance(std::ssize(batch));
  }
  std::ranges::sort(lengths);
  if (!lengths.empty()) {
    report.median_prompt_tokens = lengths[lengths.size() / 2];
    report.longest_prompt_tokens = lengths.back();
  }
  return runnable;
}

// The first row, which meets the cold start; then the others in short runs, shuffled.
std::vector<PlannedRow> sampling_order(std::span<const PlannedRow> plan) {
  std::vector<size_t> starts;
  for (size_t start = 1; start < plan.size(); start += kSampleRunRows) starts.push_back(start);
  std::ranges::sort(starts, {}, [](size_t start) { return random_bits(0, start); });
  std::vector<PlannedRow> order = {plan.front()};
  for (const size_t start : starts) {
    const auto run = plan.subspan(start, std::min(kSampleRunRows, plan.size() - start));
    order.insert(order.end(), run.begin(), run.end());
  }
  return order;
}

// Runs ever larger rounds until one lasts long enough to time and, on a GPU, fills the batch. The last whole round
// gives the rate for the rows that did not run.
void estimate_effort(Engine& engine, const JobTask& task, std::span<const PlannedRow> plan, DryRun& report) {
  const std::vector<PlannedRow> order = sampling_order(plan);
  const size_t full_batch = engine.info().is_gpu ? engine.info().max_num_seqs : kSampleRunRows;
  const Stopwatch sampling;
  const RunControl control{.should_stop = [&] { return sampling.seconds() > kMaxSampleSeconds; }};
  std::mutex mutex;
  int64_t output_tokens = 0;
  const RowSink count = [&](const PlannedRow&, const RowResult&, const Usage& usage) {
    const std::scoped_lock lock(mutex);
    output_tokens += usage.output_tokens;
  };
  std::span<const PlannedRow> rest = order;
  for (size_t size = 1; !rest.empty(); size *= kSampleRunRows) {
    const auto round = rest.first(std::min(size, rest.size()));
    const Stopwatch timing;
    if (!run_rows(engine, task, round, control, count)) return;
    rest = rest.subspan(round.size());
    report.sampled_rows += std::ssize(round);
    report.seconds = sampling.seconds() + timing.seconds() * total_work(rest) / total_work(round);
    report.output_tokens = output_tokens * std::ssize(order) / report.sampled_rows;
    if (timing.seconds() > kEnoughSampleSeconds && size >= full_batch) return;
  }
}

std::string describe_tally(std::string_view label, const RowTally& tally) {
  std::string text = fmt::format("{:16}{}", label, format_count(tally.count));
  if (tally.count == 0) return text + "\n";
  text += fmt::format(" (line{} {}{})\n", tally.count > 1 ? "s" : "", fmt::join(tally.lines, ", "),
                      tally.count > std::ssize(tally.lines) ? ", ..." : "");
  return tally.first_reason.empty() ? text
                                    : text + fmt::format("{:16}line {}: {}\n", "", tally.lines[0], tally.first_reason);
}

}  // namespace

DryRun dry_run(JobSource& source, Engine& engine) {
  source.task->bind(engine, new_job_stamp(engine.options()));
  DryRun report{.rows = std::ssize(source.rows), .context = engine.info().max_model_len};
  const std::vector<RowNumber> runnable = survey_rows(source, engine, report);
  if (runnable.empty()) return report;
  report.first_prompt = spell_prompt(source.task->prepare(runnable.front()));
  report.first_prompt_line = source.input.line(runnable.front());
  const Plan plan = *make_plan(source, runnable, [] { return false; });
  report.duplicate_rows = std::ssize(plan.twins);
  estimate_effort(engine, *source.task, plan.order, report);
  return report;
}

std::string describe_dry_run(const DryRun& report, std::optional<double> price_per_hour) {
  std::string text;
  if (report.first_prompt_line > 0) {
    text = fmt::format("The prompt for line {}:\n\n{}\n\n", report.first_prompt_line, report.first_prompt);
  }
  const auto add = [&](std::string_view label, const std::string& value) {
    text += fmt::format("{:16}{}\n", label, value);
  };
  add("Rows", fmt::format("{} ({} duplicates, which run once)", format_count(report.rows),
                          format_count(report.duplicate_rows)));
  add("Prompt tokens", fmt::format("{} (median {}, longest {}; the context holds {})",
                                   format_count(report.prompt_tokens), format_count(report.median_prompt_tokens),
                                   format_count(report.longest_prompt_tokens), format_count(report.context)));
  text += describe_tally("Rows too long", report.too_long) + describe_tally("Invalid rows", report.invalid);
  if (report.truncated.count > 0) text += describe_tally("Truncated rows", report.truncated);
  if (!report.seconds) {
    if (report.first_prompt_line > 0)
      add("Time", fmt::format("unknown: one row takes over {} seconds", kMaxSampleSeconds));
    return text;
  }
  add("Output tokens", "about " + format_count(*report.output_tokens));
  add("Time", fmt::format("about {}, an estimate from running {} rows", format_duration(*report.seconds),
                          format_count(report.sampled_rows)));
  add("Cost", price_per_hour ? "about " + format_cost(*report.seconds, *price_per_hour) : "give --price-per-hour");
  return text;
}

Json dry_run_json(const DryRun& report, std::optional<double> price_per_hour) {
  Json json;
  json["format"] = 1;
  json["dry_run"] = true;
  json["rows"] = report.rows;
  json["duplicate_rows"] = report.duplicate_rows;
  json["too_long_rows"] = report.too_long.count;
  json["invalid_rows"] = report.invalid.count;
  json["truncated_rows"] = report.truncated.count;
  json["prompt_tokens"] = report.prompt_tokens;
  json["longest_prompt_tokens"] = report.longest_prompt_tokens;
  json["sampled_rows"] = report.sampled_rows;
  json["estimated_output_tokens"] = report.output_tokens ? Json(*report.output_tokens) : Json();
  json["estimated_seconds"] = report.seconds ? Json(*report.seconds) : Json();
  json["estimated_cost"] = report.seconds && price_per_hour ? Json(*report.seconds / 3600 * *price_per_hour) : Json();
  return json;
}

}  // namespace millrace
