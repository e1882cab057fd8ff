#include "job/dry_run.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <mutex>

#include "base/arithmetic.h"
#include "base/json.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "base/utf8.h"
#include "engine/engine_view.h"
#include "job/runner.h"
#include "job/summary.h"
#include "text/text_model.h"

namespace millrace {
namespace {

constexpr size_t kSampleRunRows = 8;  // Neighbours in the plan share prefixes, as they will in the job.
constexpr double kEnoughSampleSeconds = 1.5;
constexpr double kMaxSampleSeconds = 60;
constexpr double kFewestUnevenTokens = 8;  // The steps of shorter answers are mostly prefill.

std::string spell_prompt(const PreparedRow& row) {
  const std::vector<Token>& prompt = row.call.requests.front().prompt;
  if (!row.call.format.text) return fmt::format("{}", fmt::join(prompt, " "));
  std::string text;
  for (const Token token : prompt) text += row.call.format.text->tokenizer().bytes(token);
  // A row's text must not steer the terminal.
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; }, '?');
  return replace_invalid_utf8(text);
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

// What a round of `rows` rows was, in the terms of the whole job.
JobShape round_shape(const DryRun& report, size_t rows, const Usage& usage, int64_t steps) {
  const double share = static_cast<double>(rows) / static_cast<double>(report.order.size());
  JobShape round = report.shape;
  round.sequences = std::max<int64_t>(std::llround(static_cast<double>(round.sequences) * share), 1);
  const auto mean = [&](int64_t tokens) { return static_cast<double>(tokens) / static_cast<double>(round.sequences); };
  if (usage.prompt_tokens == 0) return round;
  round.input_len = std::max(mean(usage.prompt_tokens), 1.0);
  round.cached_len = mean(usage.cached_tokens);
  round.output_len = std::max(mean(usage.output_tokens), 1.0);
  // Its longest answers ran on alone, which a long job's do only at its very end.
  if (static_cast<double>(steps) > round.output_len) {
    const double decoding = static_cast<double>(round.sequences) * round.output_len / static_cast<double>(steps);
    if (round.output_len > kFewestUnevenTokens) round.concurrency = static_cast<int>(std::ceil(decoding));
  }
  return round;
}

// Runs ever larger rounds until one lasts long enough to time and, on a GPU, fills the batch. The last whole round is
// scaled up to the job, and all of them give the answers' length.
void estimate_effort(Engine& engine, const JobTask& task, const TimeRatio& time_ratio, DryRun& report) {
  const std::vector<PlannedRow> order = sampling_order(report.order);
  const size_t full_batch = engine.info().is_gpu ? engine.info().max_num_seqs : kSampleRunRows;
  const Stopwatch sampling;
  const RunControl control{.should_stop = [&] { return sampling.seconds() > kMaxSampleSeconds; }};
  std::mutex mutex;
  Usage usage;
  const RowSink count = [&](const PlannedRow&, const RowResult&, const Usage& row) {
    const std::scoped_lock lock(mutex);
    usage += row;
  };
  int64_t output_tokens = 0;
  std::span<const PlannedRow> rest = order;
  for (size_t size = 1; !rest.empty(); size *= kSampleRunRows) {
    // A remnant would be a worse sample than the round before it.
    const auto round = rest.first(size > 1 && rest.size() < 2 * size ? rest.size() : size);
    usage = {};
    const int64_t steps_before = engine.stats().steps;
    const Stopwatch timing;
    if (!run_rows(engine, task, round, control, count)) return;
    const double seconds = timing.seconds();
    rest = rest.subspan(round.size());
    report.sampled_rows += std::ssize(round);
    output_tokens += usage.output_tokens;
    report.output_tokens = output_tokens * std::ssize(order) / report.sampled_rows;

    JobShape job = report.shape;
    job.output_len = std::max(static_cast<double>(*report.output_tokens) / static_cast<double>(job.sequences), 1.0);
    const JobShape sample = round_shape(report, round.size(), usage, engine.stats().steps - steps_before);
    report.seconds = seconds * time_ratio(engine, sample, job);
    if (seconds > kEnoughSampleSeconds && size >= full_batch) return;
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

DryRun dry_run(JobSource& source, Engine& engine, const TimeRatio& time_ratio) {
  DryRun report{survey_job(source, *make_plan(source, source.rows, [] { return false; }), engine)};
  if (report.order.empty()) return report;
  const RowNumber first = std::ranges::min(report.order, {}, &PlannedRow::row).row;
  report.first_prompt = spell_prompt(source.task->prepare(first));
  report.first_prompt_line = source.input.line(first);
  estimate_effort(engine, *source.task, time_ratio, report);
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
  add("Shared tokens", format_count(report.shared_tokens) + ", which the prefix cache saves");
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
  json["shared_prefix_tokens"] = report.shared_tokens;
  json["longest_prompt_tokens"] = report.longest_prompt_tokens;
  json["sampled_rows"] = report.sampled_rows;
  json["estimated_output_tokens"] = report.output_tokens ? Json(*report.output_tokens) : Json();
  json["estimated_seconds"] = report.seconds ? Json(*report.seconds) : Json();
  json["estimated_cost"] = report.seconds && price_per_hour ? Json(*report.seconds / 3600 * *price_per_hour) : Json();
  return json;
}

}  // namespace millrace
