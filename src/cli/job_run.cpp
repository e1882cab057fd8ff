#include "cli/job_run.h"

#include <fcntl.h>

#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "base/progress.h"
#include "cli/job_flags.h"
#include "job/journal.h"
#include "job/output.h"
#include "job/stop_request.h"

namespace millrace {
namespace {

void check_adapter(const Flags& flags, const JobSpec& spec) {
  if (!spec.table) {
    flags.refuse({"--adapter"}, "is for tables and needs --prompt; in a batch file a request's `model` picks one");
  } else if (adapter_index(spec.engine, spec.adapter) < 0 && !spec.engine.adapters.empty()) {
    fail_usage("a table's rows cannot pick one of --lora-modules. Add --adapter {}", spec.engine.adapters.front().name);
  }
}

}  // namespace

void JobRun::declare(Flags& flags, std::string input_help) {
  flags.add("-i,--input,--input-file FILE", spec.input, std::move(input_help)).required();
  flags.add("-o,--output,--output-file FILE", spec.output,
            "The results, in input order; FILE.journal is kept beside it");
  flags.add("--errors FILE", spec.errors,
            "Failed rows (default for a batch file: the output with .errors.jsonl appended)");
  add_job_flags(flags, spec);
  const std::string outer_group = flags.group("Tables");
  flags.add("--adapter NAME", spec.adapter, "Answer with this one of --lora-modules");
  flags.group(outer_group);
  flags.add_check([this, &flags] {
    check_adapter(flags, spec);
    if (spec.max_tokens && spec.table && (spec.table->embed || !spec.table->labels.empty())) {
      log_info("note: --max-tokens has no effect: nothing is generated for --labels or --embed.");
      spec.max_tokens.reset();
    }
  });

  flags.group("The run");
  flags.add("--retry-failed", spec.retry_failed, "Do the failed rows again, perhaps with a higher --max-tokens");
  flags.add("--overwrite", spec.overwrite, "Replace a finished or foreign output");
  flags.add_action(
      "--stop-at HH:MM", [this](const std::string& text) { stop_at_ = next_time_of_day(text, std::time(nullptr)); },
      "Stop at the next such local time");
  flags.add("--price-per-hour X", price_per_hour, "What the hardware costs, for the job's cost").at_least(0);
  flags.add("--json FILE", json_path_, "Write the summary there");
}

void JobRun::check_json_path() const {
  if (json_path_.empty()) return;
  const std::filesystem::path errors = spec.errors.empty() ? default_errors_path(spec.output) : spec.errors;
  for (const std::filesystem::path& taken : {spec.input, spec.output, journal_path_of(spec.output), errors}) {
    if (!taken.empty() && is_same_file(json_path_, taken)) fail("--json would overwrite {}", taken.string());
  }
  const std::filesystem::path folder = std::filesystem::absolute(json_path_).parent_path();
  if (!std::filesystem::is_directory(folder)) fail("the folder for --json, {}, does not exist", folder.string());
  if (!std::filesystem::exists(json_path_)) require_writable_folder_of(json_path_);
}

bool JobRun::should_stop() const { return stop_signalled() || (stop_at_ && std::time(nullptr) >= *stop_at_); }

void JobRun::salvage(Job& job, const Error& error) {
  try {
    job.write_output();
  } catch (const Error& second) {
    if (std::string_view(second.what()) != error.what()) log_warning("the output is not up to date: {}", second.what());
  }
  if (const int64_t kept = job.progress().finished_rows; kept > 0) {
    log_info("{} finished rows are in the journal. The same command resumes.", format_count(kept));
  }
}

ExitCode JobRun::finish(Job& job) const {
  const JobSummary summary = job.write_output();
  log_info("{}", describe_summary(summary, price_per_hour));
  write_json(summary_json(summary, price_per_hour));
  if (summary.was_stopped) {
    log_info("Stopped early. The same command resumes.");
    return ExitCode::stopped;
  }
  if (summary.failed_rows == 0) return ExitCode::success;
  log_info("The reasons are in {}. --retry-failed does those rows again.",
           spec.table ? "the output's error column" : job.errors_path().string());
  return ExitCode::rows_failed;
}

void JobRun::write_json(Json json) const {
  if (json_path_.empty()) return;
  json["dummy_weights"] = spec.engine.dummy_weights;
  File(json_path_, O_WRONLY | O_CREAT | O_TRUNC).append(dump_json(json, 2) + "\n");
}

}  // namespace millrace
