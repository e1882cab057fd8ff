// millrace run: a batch file or a table through a model. The same command again computes only what is new.
#include <cstdio>

#include "base/json.h"
#include "cli/command.h"
#include "cli/job_run.h"
#include "job/look/dry_run.h"
#include "job/tasks/columns.h"
#include "plan/cost/extrapolation.h"

namespace millrace {
namespace {

class RunCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    run_.declare(
        flags,
        "An OpenAI batch file or a table; also a folder, a quoted pattern, or - for standard input. May be repeated");
    flags.add("--dry-run", dry_run_, "Show a prompt, token counts, rows that are too long, time and cost");
    flags.add("--list-inputs", lists_inputs_, "")
        .hidden();  // Prints the numbers of the input's columns that the job reads.
    run_.declare_models(flags);
    flags.add_check([this, &flags] {
      if (dry_run_) flags.refuse({"--preview", "--prune"}, "cannot go with --dry-run");
    });
  }

  ExitCode run() override {
    const JobSpec& spec = run_.complete();
    if (lists_inputs_) return list_inputs(spec);
    if (!dry_run_)
      return run_.run([](const ModelChoice& model, const AnswerSettings& settings, int64_t) {
        return open_answerer(model, settings);
      });
    const std::vector<DryRun> reports = dry_run(spec, time_ratio);
    std::fputs(describe_dry_run(reports, run_.price_per_hour).c_str(), stdout);
    run_.write_json(dry_run_json(reports, run_.price_per_hour));
    return ExitCode::success;
  }

 private:
  static ExitCode list_inputs(const JobSpec& spec) {
    const JobSource source(spec, JobSource::Models::unknown);
    for (const std::string& name : wanted_input_columns(source.spec.columns))
      std::printf("%zu\n", find_value(source.input.columns(), name, name).column);
    return ExitCode::success;
  }

  JobRun run_;
  bool dry_run_ = false;
  bool lists_inputs_ = false;
};

const RegisterCommand<RunCommand> kRunCommand(
    {.name = "run",
     .summary = "Run a batch job; the same command again computes only what is new",
     .example =
         "millrace run --job triage.yaml -i tickets.csv -o triaged.csv\n"
         "millrace run MODEL -i tickets.csv -o labelled.csv --prompt 'Which team? {text}' --labels billing,tech\n"
         "millrace run MODEL -i mails.jsonl -o fields.jsonl --prompt '{text}' --schema fields.json\n"
         "millrace run MODEL -i requests.jsonl -o results.jsonl"});

}  // namespace
}  // namespace millrace
