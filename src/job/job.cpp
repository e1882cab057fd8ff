#include "job/job.h"

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "job/cascade_turn.h"
#include "job/identity.h"
#include "job/look/preview.h"
#include "job/output.h"
#include "job/store/migration.h"
#include "table/table_writer.h"
#include "text/text_model.h"

namespace millrace {
namespace {

constexpr double kSecondsBetweenTimeRecords = 5;

// Reading the input may take long, so what can be refused without it is refused first.
std::unique_ptr<Journal> open_journal(const JobSpec& spec, const JobOutput& output) {
  if (output.journal_path().empty()) return std::make_unique<Journal>(File::scratch(scratch_folder_of(spec)));
  auto journal = std::make_unique<Journal>(output.journal_path(), Journal::Access::write, output.most_open());
  if (spec.overwrite) return journal;
  if (journal->format() == kForeignFormat) {
    fail("{} {}. Choose another output, or give --overwrite, which keeps that file aside.",
         output.journal_path().string(), journal->defect());
  }
  if (journal->size() == 0 && !spec.preview) output.require_unclaimed();
  return journal;
}

Journal& in_this_format(Journal& journal, const JobSource& source) {
  if (journal.format() == kForeignFormat) journal.set_aside();
  if (journal.format() != kJournalFormat) migrate_journal(journal, source);
  return journal;
}

}  // namespace

struct Job::State {
  explicit State(JobSpec given)
      : output(given),
        journal(open_journal(given, output)),
        source(std::move(given), JobSource::Models::identified),
        store(in_this_format(*journal, source)),
        earlier_seconds(history.seconds_spent) {
    if (writes_file() && !spec.overwrite && history.outputs.empty()) output.require_unclaimed();
    if (const TableWriter* writer = source.task->writer())
      writer->check_room(source.rows.size(), [this](RowNumber index) { return source.rows[index]; });
    if (store.damaged_records() > 0)
      log_warning("{} records of the journal are damaged; their answers are computed again.", store.damaged_records());
    make_record();

    lookup.floor = starts_afresh ? std::max<uint64_t>(store.size(), 1) : history.floor;
    const bool has_other_input =
        !history.outputs.empty() &&
        identity_in(history.outputs.back().identity).value("input", Json()) != source.identity()["input"];
    if (spec.selection.shard.count > 1 && has_other_input && !spec.fresh)
      borrow_from_shards(source, store, output.journal_path(), lookup);
    run_start = store.has_answers_after(lookup.floor) ? store.size() : 0;
    lookup.starts_cascades = !spec.preview;
    if (!spec.preview && has_lost_certified_rows(source, store, lookup)) lookup.verdicts_floor = store.size();
    Lookup work = lookup;
    if (spec.retry_failed) work.errors_floor = store.size();
    lookup.takes_stale = spec.retry_failed;
    const OutputRecord* guarded = writes_file() && !spec.overwrite ? output.record_on_disk(history) : nullptr;
    runner.emplace(source, store, work, take_census(source, store, work, guarded));
    if (spec.output == "-" && !spec.preview) streamed.emplace(source, store, work, run_start);
    announce();
    read_seconds = clock.seconds();
  }

  static Json identity_in(const std::string& text) { return parse_json(text, "the journal"); }
  bool writes_file() const { return output.is_file() && !spec.preview; }
  int64_t rows_left() const { return source.rows.size() - runner->progress().finished_rows; }
  double job_seconds() const { return earlier_seconds + clock.seconds(); }

  void make_record() {
    // A command with --fresh in it must resume too, or each restart would lose the night's work.
    starts_afresh = spec.fresh && !history.is_fresh_run_open;
    const Json before = identity_in(history.job ? history.job->identity : "{}");
    const bool is_same_model =
        history.job && (spec.is_table() || before.value("model", Json()) == source.identity().value("model", Json()));
    record = {dump_json(source.identity()), source.input.rows(),
              is_same_model && !starts_afresh ? history.job->stamp : new_job_stamp(spec.model.engine)};
    // A new flag that was not given is no reason to write to the journal.
    if (history.job && identity_changes(before, source.identity(), {}).empty()) record.identity = history.job->identity;
  }

  void announce() const {
    if (source.rows.size() == 0) {
      log_warning("there are no rows to do in {}.", source.input.name());
    } else if (rows_left() == 0 && !spec.preview) {
      log_info("This job is already finished: the journal has every answer. --fresh computes them again.");
    } else if (run_start > 0 && rows_left() > 0) {
      log_info("Resuming: {} of {} rows are left.", format_count(rows_left()), format_count(source.rows.size()));
    }
    // These files are written last, which would be a late time to learn that they cannot be.
    if (rows_left() > 0 && writes_file()) output.require_writable();
  }

  // Until now, a job that cannot start has changed nothing.
  void begin() {
    if (std::exchange(has_begun, true)) return;
    if (history.job != record) store.note(job_record(record));
    if (starts_afresh) store.note(kFreshRecord);
    store.sync();
  }

  void stream(bool is_last) {
    std::string bytes;
    const auto gather = [&](RowNumber, const RenderedRow& row) {
      bytes += row.output.empty() ? row.errors : row.output;
      if (bytes.size() > size_t{1} << 16) File::standard_output().append(std::exchange(bytes, {}));
    };
    is_last ? streamed->emit_rest(gather) : streamed->emit_ready(gather);
    if (!bytes.empty()) File::standard_output().append(bytes);
  }

  std::vector<std::string> cascade_keys() const {
    std::vector<std::string> keys;
    keys.reserve(spec.columns.size());
    for (size_t column = 0; column < spec.columns.size(); ++column) keys.push_back(source.task->cascade_key(column));
    return keys;
  }

  std::vector<CascadeSummary> cascades() const {
    std::vector<CascadeSummary> all;
    for (size_t index = 0; index < spec.columns.size() && !spec.preview; ++index) {
      const ColumnSpec& column = spec.columns[index];
      if (!column.cascade) continue;
      const CascadeRecord* last = history.cascade(source.task->cascade_key(index), history.floor, UINT64_MAX);
      all.push_back({index, column.cascade->goal, label_names(column.question.labels),
                     last != nullptr ? *last : CascadeRecord{}});
    }
    return all;
  }

  RowCounts write_files() {
    const JobProgress progress = runner->progress();
    const bool is_unchanged = !has_begun && !history.outputs.empty() && history.outputs.back().is_delivered &&
                              history.outputs.back().identity == record.identity;
    std::optional<Rendering> rendering(std::in_place, source, store, lookup, run_start);
    // A job that got nowhere has nothing to show, and must not clear away what it was to replace.
    if (rows_left() > 0 && progress.new_answers == 0 && (!history.outputs.empty() || run_start == 0)) {
      rendering->emit_rest([](RowNumber, const RenderedRow&) {});
      return rendering->counts();
    }
    if (!is_unchanged || !output.is_current(source, *rendering, history)) {
      begin();
      output.write(source, rendering.emplace(source, store, lookup, run_start), store);
    }
    if (spec.prune && rows_left() == 0) {
      log_info("{} stored answers that no row uses were deleted.",
               format_count(store.keep_only(rendering->used(), rendering->successes(), cascade_keys())));
    }
    return rendering->counts();
  }

  const Stopwatch clock;
  const JobOutput output;
  const std::unique_ptr<Journal> journal;
  const JobSource source;
  const JobSpec& spec = source.spec;
  AnswerStore store;
  const JournalHistory& history = store.history();
  const double earlier_seconds;

  JobRecord record;
  Lookup lookup;  // For the output.
  uint64_t run_start = 0;
  bool starts_afresh = false;
  bool has_begun = false;
  double read_seconds = 0;
  std::optional<Runner> runner;
  std::optional<Rendering> streamed;
};

Job::Job(JobSpec spec) : state_(std::make_unique<State>(std::move(spec))) {}

Job::~Job() = default;

bool Job::has_work() const { return state_->rows_left() > 0; }

void Job::run(const RunControl& control) {
  State& job = *state_;
  RunControl own = control;
  own.should_stop = [&] {
    if (job.has_begun && job.job_seconds() > job.history.seconds_spent + kSecondsBetweenTimeRecords)
      job.store.note(spent_record(job.job_seconds()));
    if (job.streamed) job.stream(/*is_last=*/false);
    return control.should_stop();
  };
  AnswerSettings settings{job.spec.batch.calls, job.record.stamp.created, control.background};
  settings.calls.model_name = job.record.stamp.model_name;
  settings.calls.now = job.record.stamp.template_time;
  job.runner->run(own, settings, [&] { job.begin(); });
  if (job.has_begun) job.store.note(spent_record(job.job_seconds()));
}

JobSummary Job::write_output() {
  State& job = *state_;
  const Stopwatch writing;
  const bool has_run = job.has_begun;
  job.source.input.check_for_growth();
  JobSummary summary;
  if (job.spec.preview) {
    Rendering rendering(job.source, job.store, job.lookup, job.run_start);
    std::vector<std::string> lines;
    rendering.emit_rest([&](RowNumber, const RenderedRow& row) { lines.push_back(row.output); });
    File::standard_output().append(tabulate_preview(lines));
    summary.counts = rendering.counts();
  } else if (job.streamed) {
    job.stream(/*is_last=*/job.rows_left() == 0);
    summary.counts = job.streamed->counts();
  } else {
    summary.counts = job.write_files();
  }
  const JobProgress progress = job.runner->progress();
  summary.rows = progress.rows;
  summary.blank_rows = job.source.input.facts().blank_rows;
  summary.short_rows = job.source.input.facts().short_rows;
  summary.was_stopped = job.rows_left() > 0 || summary.counts.finished_rows < summary.rows;
  summary.new_answers = progress.new_answers;
  summary.usage = progress.usage;
  summary.cascades = job.cascades();
  summary.fit_seconds = job.runner->fit_seconds();
  if (!summary.was_stopped) summary.saved_seconds = job.runner->saved_seconds();
  summary.read_seconds = job.read_seconds + job.runner->ordering_seconds();
  summary.run_seconds = job.runner->running_seconds();
  summary.write_seconds = writing.seconds();
  summary.seconds = job.clock.seconds();
  summary.job_seconds = job.earlier_seconds + (has_run ? summary.seconds : 0);
  return summary;
}

JobProgress Job::progress() const {
  JobProgress progress = state_->runner->progress();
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
