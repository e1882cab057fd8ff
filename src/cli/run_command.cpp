// millrace run: a batch file or a table through a model. The same command again resumes it.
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
#include "base/stopwatch.h"
#include "cli/command.h"
#include "cli/engine_flags.h"
#include "cli/job_run.h"
#include "engine/engine.h"
#include "job/dry_run.h"
#include "job/job.h"
#include "job/stop_request.h"
#include "plan/cost/extrapolation.h"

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
    run_.declare(flags, "An OpenAI batch file or, with --prompt, a table; - is standard input");
    flags.add("--dry-run", dry_run_, "Show a prompt, token counts, rows that are too long, time and cost");
    add_engine_flags(flags, run_.spec.engine);
  }

  ExitCode run() override {
    if (run_.spec.output.empty() && !dry_run_) fail_usage("--output is required");
    run_.check_json_path();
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
  ExitCode show_dry_run() const {
    JobSource source(run_.spec);
    Engine engine(run_.spec.engine);
    const DryRun report = dry_run(source, engine, time_ratio);
    const std::string text = describe_dry_run(report, run_.price_per_hour);
    std::fwrite(text.data(), 1, text.size(), stdout);
    run_.write_json(dry_run_json(report, run_.price_per_hour));
    return ExitCode::success;
  }

  ExitCode run_job() {
    Job job(run_.spec);
    defer_stop_signals();
    if (job.has_work()) {
      loading_ = std::async(std::launch::async, [this] { return std::make_unique<Engine>(run_.spec.engine); });
      if (job.plan([this] { return run_.should_stop(); }) && wait_for_engine()) run_rows_of(job);
    }
    return run_.finish(job);
  }

  bool wait_for_engine() {
    while (loading_.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      if (run_.should_stop()) return false;
    }
    engine_ = loading_.get();
    return true;
  }

  void run_rows_of(Job& job) {
    try {
      JobProgressBar bar(job, *engine_, run_.price_per_hour);
      const auto tick = [&] {
        bar.update();
        return run_.should_stop();
      };
      job.run(*engine_, {.should_stop = tick});
    } catch (const Error& error) {
      JobRun::salvage(job, error);
      throw;
    }
  }

  JobRun run_;
  bool dry_run_ = false;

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
