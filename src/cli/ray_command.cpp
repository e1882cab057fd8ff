// millrace ray: `run` for a table, with the engines on a Ray cluster.
#include "bridge/ray_answerer.h"
#include "cli/command.h"
#include "cli/job_run.h"
#include "io/python_helper.h"

namespace millrace {
namespace {

class RayCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    run_.declare(flags, "A table, a folder or a quoted pattern; - is standard input. May be repeated");
    flags.group("The cluster");
    flags.add("--address ADDRESS", ray_.address, "Default: RAY_ADDRESS, or the cluster that this machine belongs to");
    flags.add("--workers N", ray_.workers, "Engines (default: one for each GPU, or on CPUs one for each machine)")
        .at_least(1);
    flags.add("--batch-size N", ray_.batch_size, "Rows that travel together (default: by the job's size)").at_least(1);
    run_.declare_models(flags);
  }

  ExitCode run() override {
    JobSpec& spec = run_.complete();
    spec.runs_elsewhere = true;
    if (!spec.is_table())
      fail_usage("--prompt is required, or --job. To share out a batch file, use `millrace run --shard`");
    for (const ColumnSpec& column : spec.columns) {
      const std::string& device = column.model.engine.device;
      if (device != "auto" && device != "cpu" && device != "cuda")
        fail_usage("Ray gives each worker its GPU: use --device cuda");
    }
    require_python("this command runs on Ray", "ray");
    ray_.scratch_folder = scratch_folder_of(spec);
    return run_.run([ray = ray_](const ModelChoice& model, const AnswerSettings& settings, int64_t rows_left) {
      RayOptions options = ray;
      options.rows = rows_left;
      return model.server ? open_answerer(model, settings) : make_ray_answerer(model.engine, settings, options);
    });
  }

 private:
  JobRun run_;
  RayOptions ray_;
};

const RegisterCommand<RayCommand> kRayCommand(
    {.name = "ray",
     .summary = "Run a table job on a Ray cluster; the same command again resumes it",
     .example = "millrace ray MODEL -i tickets.parquet -o labelled.parquet --prompt @route.txt --labels @teams.txt\n"
                "millrace ray --job triage.yaml -i tickets.parquet -o triaged.parquet --workers 8"});

}  // namespace
}  // namespace millrace
