// millrace ray: `run` for a table, with the engines on a Ray cluster.
#include <fmt/format.h>

#include "base/progress.h"
#include "bridge/ray_rows.h"
#include "cli/command.h"
#include "cli/engine_flags.h"
#include "cli/job_run.h"
#include "io/python_helper.h"
#include "job/stop_request.h"

namespace millrace {
namespace {

class RayCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    run_.declare(flags, "A table: Parquet, CSV, TSV or JSON Lines; - is standard input");
    flags.group("The cluster");
    flags.add("--address ADDRESS", ray_.address, "Default: RAY_ADDRESS, or the cluster that this machine belongs to");
    flags.add("--workers N", ray_.workers, "Engines (default: one for each GPU, or on CPUs one for each machine)")
        .at_least(1);
    flags.add("--batch-size N", ray_.batch_size, "Rows that travel together (default: by the job's size)").at_least(1);
    add_engine_flags(flags, run_.spec.engine);
    flags.add_check([this, &flags] { note_engine_flags(flags); });
  }

  ExitCode run() override {
    const JobSpec& spec = run_.spec;
    if (spec.output.empty()) fail_usage("--output is required");
    if (!spec.table) fail_usage("--prompt is required. To share out a batch file, use `millrace run --shard`");
    if (spec.engine.device.starts_with("cuda:")) fail_usage("Ray gives each worker its GPU: use --device cuda");
    require_python("this command runs on Ray", "ray");
    run_.check_json_path();
    exit_on_stop_signals(static_cast<int>(ExitCode::stopped));
    Job job(spec);
    defer_stop_signals();
    if (job.has_work()) run_rows_of(job);
    return run_.finish(job);
  }

 private:
  // Hidden flags are vLLM's, which have had their note by now, and those that only restate a default.
  void note_engine_flags(const Flags& flags) {
    for (const Flag& flag : flags.all()) {
      if (flag.is_hidden || (flag.group != "Model" && flag.group != "Engine")) continue;
      if (flag.names.back() == "--lora-modules") continue;  // ray_runner gives it, with whole paths.
      for (const std::string& word : flags.as_typed(flag.names.back())) ray_.engine_flags.push_back(word);
    }
  }

  void run_rows_of(Job& job) {
    try {
      Progress bar("Running", job.progress().rows, "rows", job.progress().finished_rows);
      job.run_elsewhere(ray_runner(run_.spec, ray_), [&] {
        const JobProgress progress = job.progress();
        if (progress.failed_rows > 0) bar.set_note(fmt::format("{} failed", format_count(progress.failed_rows)));
        bar.set_done(progress.finished_rows);
        return run_.should_stop();
      });
    } catch (const Error& error) {
      JobRun::salvage(job, error);
      throw;
    }
  }

  JobRun run_;
  RayOptions ray_;
};

const RegisterCommand<RayCommand> kRayCommand(
    {.name = "ray",
     .summary = "Run a table job on a Ray cluster; the same command again resumes it",
     .example = "millrace ray MODEL -i tickets.parquet -o labelled.parquet --prompt @route.txt --labels @teams.txt\n"
                "millrace ray MODEL -i posts.jsonl -o vectors.parquet --prompt '{text}' --embed --workers 8"});

}  // namespace
}  // namespace millrace
