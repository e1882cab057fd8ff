#include "cli/job_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "io/claim.h"
#include "io/staged_file.h"
#include "job/output.h"
#include "job/stop_request.h"

namespace millrace {
namespace {

// Does not wait for an engine that is still loading, in a long step, or hung.
[[noreturn]] void exit_without_engine(ExitCode code) {
  std::fflush(nullptr);
  std::_Exit(static_cast<int>(code));
}

Progress bar_for(const JobProgress& start) {
  const Errand& errand = start.errand;
  if (errand.kind == Errand::Kind::proxy) return {"Running the proxy", errand.wanted, "rows", errand.answers};
  if (errand.kind == Errand::Kind::teacher) return {"Training and auditing the proxy", 0, "rows", errand.answers};
  return {start.turn > 1 ? fmt::format("Running model {}", start.turn) : "Running", start.rows, "rows",
          start.passed_rows};
}

Usage usage_since(const Usage& start, const Usage& now) {
  return {now.prompt_tokens - start.prompt_tokens, now.cached_tokens - start.cached_tokens,
          now.output_tokens - start.output_tokens};
}

// For one model's turn, or for a cascade's errand within it.
class JobProgressBar {
 public:
  JobProgressBar(const JobProgress& start, std::optional<double> price_per_hour)
      : price_per_hour_(price_per_hour), usage_before_(start.turn_usage), bar_(bar_for(start)) {}

  void update(const JobProgress& progress) {
    Activity activity = progress.activity.value_or(Activity{progress.turn_usage});  // It counts unfinished rows too.
    activity.usage = usage_since(usage_before_, activity.usage);
    const double seconds = clock_.seconds();
    const auto rate = [&](int64_t tokens) { return format_count(std::llround(static_cast<double>(tokens) / seconds)); };
    std::string note =
        fmt::format("{} tokens/s in, {} out", rate(activity.usage.prompt_tokens), rate(activity.usage.output_tokens));
    if (price_per_hour_) note += ", cost " + format_cost(progress.job_seconds, *price_per_hour_);
    if (progress.failed_rows > 0) note += fmt::format(", {} failed", format_count(progress.failed_rows));
    bar_.set_note(std::move(note));
    if (progress.errand.kind != Errand::Kind::none) return bar_.set_done(progress.errand.answers);
    if (progress.share_done > 0) {
      // Rows end in waves, so the tokens of those that are still running count too.
      const auto effort = [](const Usage& usage) {
        return static_cast<double>(1 + usage.prompt_tokens - usage.cached_tokens + 2 * usage.output_tokens);
      };
      const double by_tokens =
          progress.share_done * effort(activity.usage) / effort(usage_since(usage_before_, progress.turn_usage));
      // The rows that end first are the short ones, which flatters that. So a running row counts as half done at most.
      const auto open_rows = static_cast<double>(std::max<int64_t>(progress.rows - progress.passed_rows, 1));
      const double running = (1 - progress.share_done) * std::min(1.0, activity.running / open_rows);
      const double share = std::min(by_tokens, progress.share_done + running / 2);
      bar_.set_seconds_left(std::max(0.0, seconds / share - seconds));
    }
    bar_.set_done(progress.passed_rows);
  }

 private:
  std::optional<double> price_per_hour_;
  Usage usage_before_;
  Progress bar_;
  Stopwatch clock_;
};

// After `error` has ended the job's run: writes the rows that are finished, as far as that can be done.
void salvage(Job& job, const Error& error) {
  if (job.progress().new_answers == 0) return;
  try {
    job.write_output();
  } catch (const Error& second) {
    if (std::string_view(second.what()) != error.what()) log_warning("the output is not up to date: {}", second.what());
  }
  log_info("{} finished rows are in the journal. The same command resumes.",
           format_count(job.progress().finished_rows));
}

}  // namespace

void JobRun::declare(Flags& flags, std::string input_help) {
  flags_ = &flags;
  JobSpec& spec = job_.spec;
  job_.declare(flags, std::move(input_help));
  flags.add("-o,--output-file,--output FILE", spec.output,
            "The results, in input order; - is JSON Lines on standard output");
  flags.add("--errors FILE", spec.errors,
            "Failed rows (default for a batch file: the output with .errors.jsonl appended)");
  flags.add("--journal FILE", spec.journal, "Where the answers are kept (default: the output with .journal appended)");

  flags.group("The run");
  flags.add("--preview N", spec.preview, "Show the answers for the first N rows, and write no output")
      .between(1, 10'000);
  flags.add("--retry-failed", spec.retry_failed,
            "Do the failed rows again; with a higher --max-tokens, also those cut off");
  flags.add("--overwrite", spec.overwrite, "Replace an output although that drops or changes answers in it");
  flags.add("--fresh", spec.fresh, "Compute every answer again");
  flags.add("--prune", spec.prune, "Delete the stored answers that no row uses");
  flags.add_action(
      "--stop-at HH:MM", [this](const std::string& text) { stop_at_ = next_time_of_day(text, std::time(nullptr)); },
      "Stop at the next such local time");
  flags.add("--price-per-hour X", price_per_hour, "What the hardware costs, for the job's cost").at_least(0);
  flags.add("--json FILE", json_path_, "Write the summary there");
  flags.add("--progress-fd N", progress_descriptor_, "").hidden();  // Gets lines of rows done and rows in all.
}

void JobRun::declare_models(Flags& flags) { add_model_choice_flags(flags, model_); }

JobSpec& JobRun::complete() {
  JobSpec& spec = job_.spec;
  Flags& flags = *flags_;
  if (spec.input.paths.empty()) fail_usage("--input is required");
  if (model_.engine.model.empty() && !flags.given("--job") && !flags.given("--url")) fail_usage("MODEL is required");
  spec.model = flags.given("--job") ? ModelChoice{model_.engine} : make_model_choice(flags, model_);
  job_.complete(flags);
  if (spec.is_table()) spec.model = spec.columns.front().model;
  if (spec.preview && !spec.is_table()) fail_usage("--preview is for tables. For a batch file, give --limit and -o -");
  if (spec.preview)
    flags.refuse({"--prune", "--errors", "--overwrite"}, "cannot go with --preview, which writes no output");
  if (spec.output == "-")
    flags.refuse({"--prune", "--errors", "--overwrite"}, "cannot go with -o -, which writes no file");

  std::vector<std::filesystem::path> taken = spec.files_read;
  taken.insert(taken.end(), {spec.output, spec.errors, spec.journal});
  if (!spec.output.empty()) taken.insert(taken.end(), {journal_path_of(spec.output), default_errors_path(spec.output)});
  require_apart(json_path_, "--json", taken);
  if (!json_path_.empty() && would_be_input(json_path_, spec.input))
    fail("--json would be among the inputs. Choose another name.");
  require_own_kind(json_path_, "--json",
                   [](std::string_view start) { return start.find("\"duplicate_rows\": ") != start.npos; });
  exit_on_stop_signals(static_cast<int>(ExitCode::stopped));
  return spec;
}

bool JobRun::should_stop() const { return stop_signalled() || (stop_at_ && std::time(nullptr) >= *stop_at_); }

ExitCode JobRun::run(const Open& open) {
  if (job_.spec.output.empty() && !job_.spec.preview) fail_usage("--output is required");
  bool has_run = false;
  ExitCode code = ExitCode::failure;
  try {
    Job job(job_.spec);
    defer_stop_signals();
    has_run = job.has_work();
    if (has_run) run_rows(job, open);
    code = finish(job);
  } catch (const Error& error) {
    if (!has_run) throw;
    log_info("error: {}", error.what());
    exit_without_engine(error.kind() == ErrorKind::usage ? ExitCode::usage : ExitCode::failure);
  }
  if (code == ExitCode::stopped) exit_without_engine(code);
  return code;
}

void JobRun::run_rows(Job& job, const Open& open) {
  const JobProgress start = job.progress();
  RunControl control;
  control.open = [open, kept = answerer_, rows_left = start.rows - start.finished_rows](
                     const ModelChoice& model, const AnswerSettings& settings) {
    kept->reset();
    return *kept = open(model, settings, rows_left);
  };
  try {
    std::optional<JobProgressBar> bar;
    std::pair stage(0, Errand::Kind::none);
    control.should_stop = [&] {
      const JobProgress progress = job.progress();
      if (progress_descriptor_ >= 0) {
        dprintf(progress_descriptor_, "%s\n", fmt::format("{} {}", progress.passed_rows, progress.rows).c_str());
      } else if (const std::pair now(progress.turn, progress.errand.kind); now != std::exchange(stage, now)) {
        bar.emplace(progress, price_per_hour);
      }
      if (bar) bar->update(progress);
      return should_stop();
    };
    job.run(control);
  } catch (const Error& error) {
    salvage(job, error);
    throw;
  }
}

ExitCode JobRun::finish(Job& job) const {
  const JobSummary summary = job.write_output();
  if (progress_descriptor_ < 0) log_info("{}", describe_summary(summary, price_per_hour));
  write_json(summary_json(summary, price_per_hour));
  if (summary.was_stopped) {
    if (progress_descriptor_ < 0) log_info("Stopped early. The same command resumes.");
    return ExitCode::stopped;
  }
  if (summary.counts.failed_rows == 0) return ExitCode::success;
  if (progress_descriptor_ < 0) {
    log_info("The reasons are in {}. --retry-failed does those rows again.",
             job_.spec.is_table()        ? "the output's error column"
             : job.errors_path().empty() ? "the output"
                                         : job.errors_path().string());
  }
  return ExitCode::rows_failed;
}

void JobRun::write_json(Json json) const {
  if (json_path_.empty()) return;
  const JobSpec& spec = job_.spec;
  json["dummy_weights"] =
      spec.model.engine.dummy_weights ||
      std::ranges::any_of(spec.columns, [](const ColumnSpec& column) { return column.model.engine.dummy_weights; });
  write_whole_file(json_path_, dump_json(json, 2) + "\n");
}

}  // namespace millrace
