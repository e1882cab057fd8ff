// millrace run: a batch file or a table through a model. The same command again resumes it.
#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "base/progress.h"
#include "cli/command.h"
#include "cli/engine_flags.h"
#include "cli/job_flags.h"
#include "engine/engine.h"
#include "job/dry_run.h"
#include "job/job.h"
#include "job/journal.h"
#include "job/output.h"
#include "job/stop_request.h"
#include "job/stopwatch.h"
#include "plan/extrapolation.h"

namespace millrace {
namespace {

// Does not wait for an engine that is still loading, in a long step, or hung.
[[noreturn]] void exit_without_engine(ExitCode code) {
  std::fflush(nullptr);
  std::_Exit(static_cast<int>(code));
}

class JobProgressBar {
 public:
  JobProgressBar(const Job& job, const Engine& engine, std::optional<double> price_per_hour)
      : job_(job),
        engine_(engine),
        price_per_hour_(price_per_hour),
        bar_("Running", job.progress().rows, "rows", job.progress().finished_rows) {}

  void update() {
    const JobProgress progress = job_.progress();
    const EngineStats stats = engine_.stats();  // It also counts the tokens of unfinished rows.
    const double seconds = clock_.seconds();
    const auto rate = [&](int64_t tokens) { return format_count(std::llround(static_cast<double>(tokens) / seconds)); };
    std::string note = fmt::format("{} tokens/s in, {} out", rate(stats.prompt_tokens), rate(stats.output_tokens));
    if (price_per_hour_) note += ", cost " + format_cost(progress.job_seconds, *price_per_hour_);
    if (progress.failed_rows > 0) note += fmt::format(", {} failed", format_count(progress.failed_rows));
    bar_.set_note(std::move(note));
    if (progress.usage.prompt_tokens > 0) {
      // Rows end in waves, so the tokens of those that are still running count too.
      const auto effort = [](const auto& counts) {
        return 1 + counts.prompt_tokens - counts.cached_tokens + 2 * counts.output_tokens;
      };
      const double by_tokens =
          progress.share_done * static_cast<double>(effort(stats)) / static_cast<double>(effort(progress.usage));
      // The rows that end first are the short ones, which flatters that. So a running row counts as half done at most.
      const auto open_rows = static_cast<double>(std::max<int64_t>(progress.rows - progress.finished_rows, 1));
      const double running = (1 - progress.share_done) * std::min(1.0, stats.running / open_rows);
      const double share = std::min(by_tokens, progress.share_done + running / 2);
      bar_.set_seconds_left(std::max(0.0, seconds / share - seconds));
    }
    bar_.set_done(progress.finished_rows);
  }

 private:
  const Job& job_;
  const Engine& engine_;
  std::optional<double> price_per_hour_;
  Progress bar_;
  Stopwatch clock_;
};

class RunCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags
        .add("-i,--input,--input-file FILE", spec_.input,
             "An OpenAI batch file or, with --prompt, a table; - is standard input")
        .required();
    flags.add("-o,--output,--output-file FILE", spec_.output,
              "The results, in input order; FILE.journal is kept beside it");
    flags.add("--errors FILE", spec_.errors,
              "Failed rows (default for a batch file: the output with .errors.jsonl appended)");
    add_job_flags(flags, spec_);

    flags.group("The run");
    flags.add("--retry-failed", spec_.retry_failed, "Do the failed rows again, perhaps with a higher --max-tokens");
    flags.add("--overwrite", spec_.overwrite, "Replace a finished or foreign output");
    flags.add_action(
        "--stop-at HH:MM", [this](const std::string& text) { stop_at_ = next_time_of_day(text, std::time(nullptr)); },
        "Stop at the next such local time");
    flags.add("--dry-run", dry_run_, "Show a prompt, token counts, rows that are too long, time and cost");
    flags.add("--price-per-hour X", price_per_hour_, "What the machine costs, for the job's cost").at_least(0);
    flags.add("--json FILE", json_path_, "Write the summary there");
    add_engine_flags(flags, spec_.engine);
  }

  ExitCode run() override {
    if (spec_.output.empty() && !dry_run_) fail_usage("--output is required");
    check_json_path();
    exit_on_stop_signals(static_cast<int>(ExitCode::stopped));
    if (dry_run_) return show_dry_run();
    try {
      const ExitCode code = run_job();
      if (code == ExitCode::stopped) exit_without_engine(code);
      return code;
    } catch (const Error& error) {
      if (!engine_ && !loading_.valid()) throw;
      log_info("error: {}", error.what());
      exit_without_engine(error.kind() == ErrorKind::usage ? ExitCode::usage : ExitCode::failure);
    }
  }

 private:
  void check_json_path() const {
    if (json_path_.empty()) return;
    const std::filesystem::path errors = spec_.errors.empty() ? default_errors_path(spec_.output) : spec_.errors;
    for (const std::filesystem::path& taken : {spec_.input, spec_.output, journal_path_of(spec_.output), errors}) {
      if (!taken.empty() && is_same_file(json_path_, taken)) fail("--json would overwrite {}", taken.string());
    }
    const std::filesystem::path folder = std::filesystem::absolute(json_path_).parent_path();
    if (!std::filesystem::is_directory(folder)) fail("the folder for --json, {}, does not exist", folder.string());
    if (!std::filesystem::exists(json_path_)) require_writable_folder_of(json_path_);
  }

  ExitCode show_dry_run() const {
    JobSource source(spec_);
    Engine engine(spec_.engine);
    const DryRun report = dry_run(source, engine, time_ratio);
    const std::string text = describe_dry_run(report, price_per_hour_);
    std::fwrite(text.data(), 1, text.size(), stdout);
    write_json(dry_run_json(report, price_per_hour_));
    return ExitCode::success;
  }

  ExitCode run_job() {
    Job job(spec_);
    defer_stop_signals();
    if (job.has_work()) {
      loading_ = std::async(std::launch::async, [this] { return std::make_unique<Engine>(spec_.engine); });
      if (job.plan([this] { return should_stop(); }) && wait_for_engine()) run_rows_of(job);
    }
    const JobSummary summary = job.write_output();
    log_info("{}", describe_summary(summary, price_per_hour_));
    write_json(summary_json(summary, price_per_hour_));
    if (summary.was_stopped) {
      log_info("Stopped early. The same command resumes.");
      return ExitCode::stopped;
    }
    if (summary.failed_rows == 0) return ExitCode::success;
    log_info("The reasons are in {}. --retry-failed does those rows again.",
             spec_.table ? "the output's error column" : job.errors_path().string());
    return ExitCode::rows_failed;
  }

  bool should_stop() const { return stop_signalled() || (stop_at_ && std::time(nullptr) >= *stop_at_); }

  bool wait_for_engine() {
    while (loading_.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      if (should_stop()) return false;
    }
    engine_ = loading_.get();
    return true;
  }

  void run_rows_of(Job& job) {
    try {
      JobProgressBar bar(job, *engine_, price_per_hour_);
      const auto tick = [&] {
        bar.update();
        return should_stop();
      };
      job.run(*engine_, {.should_stop = tick});
    } catch (const Error& error) {
      try {
        job.write_output();
      } catch (const Error& second) {
        if (std::string_view(second.what()) != error.what())
          log_warning("the output is not up to date: {}", second.what());
      }
      if (const int64_t kept = job.progress().finished_rows; kept > 0) {
        log_info("{} finished rows are in the journal. The same command resumes.", format_count(kept));
      }
      throw;
    }
  }

  void write_json(Json json) const {
    if (json_path_.empty()) return;
    json["dummy_weights"] = spec_.engine.dummy_weights;
    File(json_path_, O_WRONLY | O_CREAT | O_TRUNC).append(dump_json(json, 2) + "\n");
  }

  JobSpec spec_;
  std::optional<std::time_t> stop_at_;
  bool dry_run_ = false;
  std::optional<double> price_per_hour_;
  std::filesystem::path json_path_;

  std::future<std::unique_ptr<Engine>> loading_;
  std::unique_ptr<Engine> engine_;
};

const RegisterCommand<RunCommand> kRunCommand(
    {.name = "run",
     .summary = "Run a batch job; the same command again resumes it",
     .example =
         "millrace run MODEL -i requests.jsonl -o results.jsonl\n"
         "millrace run MODEL -i tickets.csv -o labelled.csv --prompt 'Which team? {text}' --labels billing,tech\n"
         "millrace run MODEL -i mails.jsonl -o fields.jsonl --prompt '{text}' --schema fields.json"});

}  // namespace
}  // namespace millrace
