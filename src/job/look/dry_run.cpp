#include "job/look/dry_run.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <set>

#include "base/arithmetic.h"
#include "base/json_optional.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "base/utf8.h"
#include "job/cascade_turn.h"
#include "job/job.h"
#include "job/output.h"
#include "job/summary.h"
#include "settings/engine_flags.h"
#include "text/text_model.h"

namespace millrace {
namespace {

constexpr size_t kSampleRunRows = 8;  // Neighbours in the plan share prefixes, as they will in the job.
constexpr double kEnoughSampleSeconds = 1.5;
constexpr double kMaxSampleSeconds = 60;
constexpr double kFewestUnevenTokens = 8;  // The steps of shorter answers are mostly prefill.

std::string spell_prompt(std::span<const Token> prompt, const TextModel* model) {
  if (model == nullptr) return fmt::format("{}", fmt::join(prompt, " "));
  std::string text;
  for (const Token token : prompt) text += model->tokenizer().bytes(token);
  // A row's text must not steer the terminal.
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; }, '?');
  return replace_invalid_utf8(text);
}

// The first row, which meets the cold start; then the others in short runs, shuffled.
std::vector<RowNumber> sampling_order(std::span<const RowNumber> plan) {
  std::vector<size_t> starts;
  for (size_t start = 1; start < plan.size(); start += kSampleRunRows) starts.push_back(start);
  std::ranges::sort(starts, {}, [](size_t start) { return random_bits(0, start); });
  std::vector<RowNumber> order = {plan.front()};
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
void estimate_effort(Answerer& answerer, const SurveyScope& scope, const TimeRatio& time_ratio, DryRun& report) {
  const Engine& engine = *answerer.engine();
  const std::vector<RowNumber> order = sampling_order(report.order);
  const size_t full_batch = engine.info().is_gpu ? engine.info().max_num_seqs : kSampleRunRows;
  const Stopwatch sampling;
  std::mutex mutex;
  Usage usage;
  Pump pump(answerer);
  const auto ask = [&](RowNumber row) {
    for (Need& need : scope.trace(row).needs) {
      pump.ask(std::move(need.inquiry), [&](const Answer& answer) {
        throw_if_fatal(answer);
        const std::scoped_lock lock(mutex);
        usage += answer.usage;
      });
    }
  };
  int64_t output_tokens = 0;
  std::span<const RowNumber> rest = order;
  for (size_t size = 1; !rest.empty(); size *= kSampleRunRows) {
    // A remnant would be a worse sample than the round before it.
    const auto round = rest.first(size > 1 && rest.size() < 2 * size ? rest.size() : size);
    usage = {};
    const int64_t steps_before = engine.stats().steps;
    const Stopwatch timing;
    if (!pump.run(
            round.size(), [&](size_t place) { ask(round[place]); },
            [&] { return sampling.seconds() > kMaxSampleSeconds; }))
      return;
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

DryRun look_at_model(const SurveyScope& scope, const TimeRatio& time_ratio) {
  const JobSource& source = scope.source;
  const ModelChoice& model = source.task->models()[*scope.model];
  if (model.server) return {survey_job_text(scope, INT32_MAX), model.server->model, true};
  const std::vector<std::string> devices = list_devices(model.engine);
  EngineOptions options = model.engine;
  options.device = devices.front();
  const std::unique_ptr<Answerer> answerer =
      make_engine_answerer(std::make_shared<Engine>(options), {source.spec.batch.calls});
  source.task->check(*scope.model, *answerer);
  DryRun report{survey_job(scope, *answerer->engine()), options.model};
  if (report.order.empty()) return report;
  report.first_prompt_text = spell_prompt(report.first_prompt, answerer->engine()->text().get());
  report.first_prompt_place = source.input.place(report.first_prompt_row);
  estimate_effort(*answerer, scope, time_ratio, report);
  if (report.seconds) *report.seconds /= static_cast<double>(std::set(devices.begin(), devices.end()).size());
  return report;
}

double run_pilot(const JobSource& source, size_t column) {
  Journal scratch(File::scratch(scratch_folder_of(source.spec)));
  AnswerStore store(scratch);
  std::unique_ptr<Answerer> answerer;
  size_t loaded = kNoModel;
  return pilot_cascade(source, column, store,
                       [&](size_t model, size_t count, const std::function<Need(size_t)>& need_at) {
                         if (std::exchange(loaded, model) != model) {
                           answerer.reset();
                           answerer = open_answerer(source.task->models()[model], {source.spec.batch.calls});
                         }
                         Pump pump(*answerer);
                         return pump.run(count, [&](size_t at) {
                           Need need = need_at(at);
                           pump.ask(std::move(need.inquiry), [&store, key = need.key](const Answer& answer) {
                             throw_if_fatal(answer);
                             store.add(key, answer);
                           });
                         });
                       });
}

std::string describe_model_part(const DryRun& report, std::optional<double> price_per_hour) {
  std::string text;
  if (!report.first_prompt_place.empty())
    text = fmt::format("The prompt for {}:\n\n{}\n\n", report.first_prompt_place, report.first_prompt_text);
  const auto add = [&](std::string_view label, const std::string& value) {
    text += fmt::format("{:15} {}\n", label, value);
  };
  add("Rows", fmt::format("{} ({} duplicates, which run once)", format_count(report.rows),
                          format_count(report.duplicate_rows)));
  if (report.answered_rows > 0) add("Rows done", format_count(report.answered_rows) + ", which need no new answer");
  if (report.cascade_share) {
    add("Cascade", fmt::format("by a pilot, this model gets about {:.0f}% of the rows, and often far fewer once the "
                               "proxy is fully trained. The figures below are for all of them",
                               100 * *report.cascade_share));
  }
  if (report.is_remote) {
    add("Prompt tokens", fmt::format("about {}, at four bytes each", format_count(report.prompt_tokens)));
    return text + describe_tally("Invalid rows", report.invalid);
  }
  add("Prompt tokens", fmt::format("{} (median {}, longest {}; the context holds {})",
                                   format_count(report.prompt_tokens), format_count(report.median_prompt_tokens),
                                   format_count(report.longest_prompt_tokens), format_count(report.context)));
  add("Shared tokens", format_count(report.shared_tokens) + ", which the prefix cache saves");
  text += describe_tally("Rows too long", report.too_long) + describe_tally("Invalid rows", report.invalid);
  if (report.truncated.count > 0) text += describe_tally("Truncated rows", report.truncated);
  if (!report.seconds) {
    if (!report.order.empty()) add("Time", fmt::format("unknown: one row takes over {} seconds", kMaxSampleSeconds));
    return text;
  }
  add("Output tokens", "about " + format_count(*report.output_tokens));
  add("Time", fmt::format("about {}, an estimate from running {} rows", format_duration(*report.seconds),
                          format_count(report.sampled_rows)));
  if (report.cascade_share)
    add("With the cascade", "about " + format_duration(*report.seconds * *report.cascade_share));
  add("Cost", price_per_hour ? "about " + format_cost(*report.seconds, *price_per_hour) : "give --price-per-hour");
  return text;
}

}  // namespace

std::vector<DryRun> dry_run(const JobSpec& spec, const TimeRatio& time_ratio) {
  const std::filesystem::path path = spec.journal.empty() ? journal_path_of(spec.output) : spec.journal;
  std::optional<Journal> journal;
  std::optional<AnswerStore> store;
  if (!spec.fresh && is_regular_file(path) && journal.emplace(path, Journal::Access::peek).format() == kJournalFormat)
    store.emplace(*journal);
  const JobSource source(spec, store ? JobSource::Models::identified : JobSource::Models::unknown);
  std::vector<DryRun> reports;
  for (size_t model = 0; model < source.task->models().size(); ++model)
    reports.push_back(look_at_model({source, model, store ? &*store : nullptr}, time_ratio));
  for (const Turn& turn : source.task->turns()) {
    std::optional<double>& share = reports[turn.model].cascade_share;
    if (turn.cascade && !reports[turn.model].order.empty())
      share = std::max(share.value_or(0), run_pilot(source, *turn.cascade));
  }
  return reports;
}

std::string describe_dry_run(std::span<const DryRun> reports, std::optional<double> price_per_hour) {
  if (reports.size() == 1) return describe_model_part(reports.front(), price_per_hour);
  std::string text;
  for (const DryRun& report : reports)
    text +=
        fmt::format("{}{}\n\n{}", text.empty() ? "" : "\n", report.model, describe_model_part(report, price_per_hour));
  return text;
}

Json dry_run_json(std::span<const DryRun> reports, std::optional<double> price_per_hour) {
  DryRun all{.seconds = 0, .output_tokens = 0};
  for (const DryRun& report : reports) {
    all.duplicate_rows += report.duplicate_rows;
    all.too_long.count += report.too_long.count;
    all.invalid.count = std::max(all.invalid.count, report.invalid.count);
    all.truncated.count += report.truncated.count;
    all.prompt_tokens += report.prompt_tokens;
    all.shared_tokens += report.shared_tokens;
    all.longest_prompt_tokens = std::max(all.longest_prompt_tokens, report.longest_prompt_tokens);
    if (report.cascade_share) all.cascade_share = std::max(all.cascade_share, report.cascade_share);
    all.sampled_rows += report.sampled_rows;
    const bool is_known = all.seconds && (report.seconds || (report.order.empty() && report.answered_rows > 0));
    all.seconds = is_known ? std::optional(*all.seconds + report.seconds.value_or(0) * report.cascade_share.value_or(1))
                           : std::nullopt;
    all.output_tokens = is_known ? std::optional(*all.output_tokens + report.output_tokens.value_or(0)) : std::nullopt;
  }
  return {{"format", 1},
          {"dry_run", true},
          {"rows", reports.front().rows},
          {"duplicate_rows", all.duplicate_rows},
          {"too_long_rows", all.too_long.count},
          {"invalid_rows", all.invalid.count},
          {"truncated_rows", all.truncated.count},
          {"prompt_tokens", all.prompt_tokens},
          {"shared_prefix_tokens", all.shared_tokens},
          {"longest_prompt_tokens", all.longest_prompt_tokens},
          {"sampled_rows", all.sampled_rows},
          {"estimated_model_share", value_or_null(all.cascade_share)},
          {"estimated_output_tokens", value_or_null(all.output_tokens)},
          {"estimated_seconds", value_or_null(all.seconds)},
          {"estimated_cost", all.seconds && price_per_hour ? Json(*all.seconds / 3600 * *price_per_hour) : Json()}};
}

}  // namespace millrace
