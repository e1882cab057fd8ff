#include "job/job.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <mutex>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "engine/engine_view.h"
#include "job/identity.h"
#include "job/journal.h"
#include "job/output.h"
#include "openai/request_parser.h"
#include "text/text_model.h"

namespace millrace {
namespace {

constexpr double kSecondsBetweenTimeRecords = 5;

// Reading the input may take long, so what can be refused without it is refused first.
JobSource open_source(const JobSpec& spec, const Journal& journal, const JobOutput& output) {
  if (spec.overwrite) return JobSource(spec);
  if (!journal.defect().empty()) {
    fail("{} {}. Choose another output, or give --overwrite to start afresh.", journal_path_of(output.path()).string(),
         journal.defect());
  }
  if (!journal.job()) output.require_unclaimed(journal);
  return JobSource(spec);
}

}  // namespace

struct Job::State {
  explicit State(JobSpec given)
      : spec(std::move(given)),
        output(spec),
        journal(journal_path_of(output.path()), Journal::Access::write),
        source(open_source(spec, journal, output)) {
    summary.read_seconds = clock.seconds();
    const Json engine = spec.engine_identity.empty() ? engine_identity(spec.engine, digest_model(spec.engine))
                                                     : parse_json(spec.engine_identity, "the engine's identity");
    const Json identity = job_identity(spec, source.input.digest(), engine);
    resumes = can_resume(identity);
    if (!resumes && !spec.overwrite) output.require_unclaimed(journal);
    record = {dump_json(identity), source.input.rows(), resumes ? journal.job()->stamp : new_job_stamp(spec.engine)};
    // An earlier release did not list the flags that are new since, and that is no reason to write to its journal.
    if (resumes && identity_changes(parse_json(journal.job()->identity, "the journal"), identity, {}).empty()) {
      record.identity = journal.job()->identity;
    }
    earlier_seconds = resumes ? journal.seconds_spent() : 0;
    find_work();
    if (work.empty()) return;
    // These files are written last, which would be a late time to learn that they cannot be.
    require_writable_folder_of(output.path());
    if (!output.errors_path().empty()) require_writable_folder_of(output.errors_path());
  }

  bool can_resume(const Json& identity) const {
    if (!journal.job()) return false;
    const Json before = parse_json(journal.job()->identity, "the journal");
    std::vector<std::string_view> allowed;
    const bool is_finished = !journal.outputs().empty() && journal.outputs().back().is_finished;
    if (spec.retry_failed) allowed = changes_allowed_on_retry(before, identity, is_finished);
    const std::vector<std::string> changes = identity_changes(before, identity, allowed);
    if (changes.empty()) {
      // A command with --overwrite in it must resume too, or each restart would lose the night's work.
      return !(spec.overwrite && is_finished && !spec.retry_failed);
    }
    if (spec.overwrite || !journal.has_rows()) return false;
    fail(
        "{} belongs to a job that differs from this one. What changed: {}. Restore that to resume, choose another "
        "output, or give --overwrite to discard its rows.",
        output.path().string(), fmt::join(changes, "; "));
  }

  Outcome outcome(RowNumber row) const { return resumes || has_begun ? journal.outcome(row) : Outcome::pending; }

  void find_work() {
    for (const RowNumber row : source.rows) {
      const bool has_failed = outcome(row) == Outcome::failed;
      if (outcome(row) == Outcome::pending || (has_failed && spec.retry_failed)) {
        work.push_back(row);
      } else if (has_failed) {
        ++progress.failed_rows;
      }
    }
    progress.rows = summary.rows = std::ssize(source.rows);
    progress.finished_rows = summary.resumed_rows = summary.rows - std::ssize(work);
    summary.was_stopped = !work.empty();
    if (resumes && journal.damaged_records() > 0) {
      log_warning("{} records of the journal are damaged; their rows are done again.", journal.damaged_records());
    }
    if (source.rows.empty()) {
      log_warning("there are no rows to do in {}.", source.input.name());
    } else if (resumes && work.empty()) {
      log_info("This job is already finished: there is nothing to do. --overwrite runs it again.");
    } else if (resumes) {
      log_info("Resuming: {} of {} rows are left.", format_count(std::ssize(work)), format_count(summary.rows));
    }
  }

  // The first change to the disk: until now, a job that cannot start has cost the old one nothing.
  void begin() {
    if (has_begun) return;
    if (resumes) {
      journal.resume(record);
    } else {
      output.remove();
      journal.restart(record);
    }
    has_begun = true;
  }

  void keep(const PlannedRow& row, const RowResult& result, const Usage& usage) {
    const std::span<const RowNumber> twins = plan->twins_of(row.row);
    journal.add_row(row.row, result, twins);
    const std::scoped_lock lock(progress_mutex);
    progress.finished_rows += 1 + std::ssize(twins);
    if (result.outcome == Outcome::failed) progress.failed_rows += 1 + std::ssize(twins);
    progress.usage += usage;
    progress.share_done += row.work / planned_work;
    summary.duplicate_rows += std::ssize(twins);
  }

  double job_seconds() const { return earlier_seconds + clock.seconds(); }

  void note_time(const Stopwatch& running) {
    summary.run_seconds = running.seconds();
    if (has_begun && job_seconds() > journal.seconds_spent() + kSecondsBetweenTimeRecords) {
      journal.add_seconds_spent(job_seconds());
    }
  }

  void count_outcomes(JobSummary& counts) const {
    for (const RowNumber row : source.rows) {
      const Outcome state = outcome(row);
      if (state == Outcome::pending) continue;
      ++counts.finished_rows;
      if (state == Outcome::failed && counts.failed_rows++ == 0) counts.first_failed_line = source.input.line(row);
      if (state == Outcome::length) ++counts.length_rows;
      if (state == Outcome::repetition) ++counts.repetition_rows;
      if (journal.is_truncated(row)) ++counts.truncated_rows;
    }
  }

  const Stopwatch clock;
  const JobSpec spec;
  const JobOutput output;
  Journal journal;
  JobSource source;
  JobRecord record;
  bool resumes = false;
  bool has_begun = false;
  double earlier_seconds = 0;

  std::vector<RowNumber> work;
  std::optional<Plan> plan;
  double planned_work = 0;

  mutable std::mutex progress_mutex;
  JobProgress progress;
  JobSummary summary;
};

Job::Job(JobSpec spec) : state_(std::make_unique<State>(std::move(spec))) {}

Job::~Job() = default;

bool Job::has_work() const { return !state_->work.empty(); }

bool Job::plan(const std::function<bool()>& should_stop) {
  State& job = *state_;
  if (job.plan) return true;
  const Stopwatch planning;
  job.plan = make_plan(job.source, job.work, should_stop);
  job.summary.read_seconds += planning.seconds();
  if (job.plan) job.planned_work = total_work(job.plan->order);
  return job.plan.has_value();
}

void Job::run(Engine& engine, const RunControl& control) {
  State& job = *state_;
  if (!plan(control.should_stop)) return;
  const Stopwatch running;
  job.source.task->bind(engine, job.record.stamp);
  job.begin();

  RunControl own = control;
  own.should_stop = [&] {
    job.note_time(running);
    return control.should_stop();
  };
  const RowSink keep = [&](const PlannedRow& row, const RowResult& result, const Usage& usage) {
    job.keep(row, result, usage);
  };
  job.summary.was_stopped = !run_rows(engine, *job.source.task, job.plan->order, own, keep);
  job.journal.add_seconds_spent(job.job_seconds());
  job.summary.run_seconds = running.seconds();
}

void Job::run_elsewhere(const RemoteRunner& runner, const std::function<bool()>& should_stop) {
  State& job = *state_;
  if (!plan(should_stop)) return;
  const Stopwatch running;
  const auto keep = [&](const PlannedRow& row, const RowResult& result, const Usage& usage) {
    job.begin();
    job.keep(row, result, usage);
  };
  const auto tick = [&] {
    job.note_time(running);
    return should_stop();
  };
  job.summary.was_stopped = !runner({*job.source.task, job.plan->order, job.record.stamp, keep, tick});
  if (job.has_begun) job.journal.add_seconds_spent(job.job_seconds());
  job.summary.run_seconds = running.seconds();
}

JobSummary Job::write_output() {
  State& job = *state_;
  const Stopwatch writing;
  const bool has_run = job.has_begun;
  job.source.input.check_for_growth();
  std::optional<Grades> grades;
  if (job.resumes && !has_run) grades = job.output.check(job.source, job.journal);
  // A new job that never got to run has nothing to show, and must not clear away what it was to replace.
  if (!grades && (has_run || job.resumes || job.work.empty())) {
    job.begin();
    grades = job.output.write(job.source, job.journal);
  }

  JobSummary summary = job.summary;
  job.count_outcomes(summary);
  summary.grades = grades.value_or(Grades{});
  summary.usage = progress().usage;
  summary.write_seconds = writing.seconds();
  summary.seconds = job.clock.seconds();
  summary.job_seconds = job.earlier_seconds + (has_run ? summary.seconds : 0);
  return summary;
}

JobProgress Job::progress() const {
  const std::scoped_lock lock(state_->progress_mutex);
  JobProgress progress = state_->progress;
  progress.job_seconds = state_->job_seconds();
  return progress;
}

const std::filesystem::path& Job::errors_path() const { return state_->output.errors_path(); }

JobStamp new_job_stamp(const EngineOptions& engine) {
  // A deterministic job gives the same bytes whenever it runs, which a time of creation would spoil.
  JobStamp stamp{engine.deterministic ? 0 : std::time(nullptr), template_clock(), served_model_name(engine)};
  if (const char* epoch = std::getenv("SOURCE_DATE_EPOCH"); epoch != nullptr && *epoch != '\0') {
    if (*std::from_chars(epoch, epoch + std::strlen(epoch), stamp.created).ptr != '\0') {
      fail("SOURCE_DATE_EPOCH must be a number of seconds, not \"{}\"", epoch);
    }
    stamp.template_time = stamp.created;
  }
  return stamp;
}

}  // namespace millrace
