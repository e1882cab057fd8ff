#include "job/output.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "base/log.h"
#include "base/progress.h"
#include "base/thread_pool.h"
#include "io/staged_file.h"
#include "table/column_names.h"
#include "table/parquet.h"

namespace millrace {
namespace {

namespace fs = std::filesystem;

void count_grade(RenderedRow::Grade grade, Grades& grades) {
  grades.graded += grade != RenderedRow::Grade::none ? 1 : 0;
  grades.right += grade == RenderedRow::Grade::right ? 1 : 0;
  grades.unknown_labels += grade == RenderedRow::Grade::unknown_label ? 1 : 0;
}

Grades render_rows(const JobSource& source, const Journal& journal, std::span<const RowNumber> rows, bool with_errors,
                   const std::function<void(const RenderedRow&)>& emit) {
  Grades grades;
  ThreadPool pool(row_thread_count());
  Progress progress("Writing", std::ssize(rows), "rows");
  while (!rows.empty()) {
    const auto batch = first_batch(rows, [&](RowNumber row) { return source.input.size(row) + journal.size(row); });
    std::vector<RenderedRow> rendered(batch.size());
    pool.parallel_for(std::ssize(batch),
                      [&](int64_t i, int) { rendered[i] = source.task->render(batch[i], journal.read(batch[i])); });
    for (RenderedRow& row : rendered) {
      if (!with_errors) row.errors.clear();
      count_grade(row.grade, grades);
      emit(row);
    }
    rows = rows.subspan(batch.size());
    progress.advance(std::ssize(batch));
  }
  return grades;
}

// Whether the file is absent, empty, or as the job once wrote it.
bool is_replaceable(const fs::path& path, const Journal& journal) {
  if (!fs::exists(path) || fs::file_size(path) == 0) return true;
  const std::string digest = digest_of_file(path);
  return std::ranges::any_of(journal.outputs(), [&](const OutputRecord& output) {
    return output.digest == digest || output.errors_digest == digest;
  });
}

void move_aside(const fs::path& path) {
  fs::path aside = with_suffix(path, ".saved");
  for (int copy = 2; fs::exists(aside); ++copy) aside = with_suffix(path, fmt::format(".saved{}", copy));
  fs::rename(path, aside);
  log_warning("{} was not as this job left it, and is kept as {}.", path.string(), aside.string());
}

// A file that is only the start of the right one is a torn copy. Any other change is somebody's work.
void deliver(StagedFile& staged, const Journal& journal, bool was_delivered, bool keeps_empty) {
  const fs::path& path = staged.path();
  if (!is_replaceable(path, journal) && !staged.starts_with(File(path, O_RDONLY))) {
    if (was_delivered) {
      log_warning(
          "{} has changed since the job wrote it, and is left as it is. If you move it away, the same command "
          "writes it again.",
          path.string());
      return;
    }
    move_aside(path);
  }
  if (keeps_empty || !staged.empty()) {
    staged.publish();
  } else {
    fs::remove(path);
  }
}

}  // namespace

fs::path writable_path(const fs::path& path) {
  if (path == "-" || (fs::exists(path) && !fs::is_regular_file(path))) {
    fail("cannot write to {}: a job needs a regular file, beside which it keeps its journal", path.string());
  }
  fs::path target = fs::is_symlink(path) ? fs::weakly_canonical(path.parent_path() / fs::read_symlink(path)) : path;
  const fs::path folder = fs::absolute(target).parent_path();
  if (!fs::is_directory(folder))
    fail("cannot write to {}: the folder {} does not exist", path.string(), folder.string());
  return target;
}

fs::path default_errors_path(const fs::path& output) { return with_suffix(output, ".errors.jsonl"); }

std::string digest_of_file(const fs::path& path) {
  return (fs::exists(path) ? File(path, O_RDONLY).digest() : digest_of("")).hex();
}

struct JobOutput::Rendition {
  OutputRecord record;  // Without its digests.
  Grades grades;
};

JobOutput::JobOutput(const JobSpec& spec)
    : output_(writable_path(spec.output)),
      is_parquet_(has_parquet_extension(spec.output)),
      has_embeddings_(spec.table && spec.table->embed),
      keeps_formulas_(spec.table && !spec.table->escape_formulas) {
  const std::u32string extension = fold_case(spec.output.extension().string());
  if (!spec.table && (is_parquet_ || extension == U".csv" || extension == U".tsv")) {
    fail_usage("a batch file's results are JSON Lines, not {}. If the input is a table, give --prompt",
               spec.output.extension().string());
  }
  if (is_parquet_) require_parquet_writer(output_);
  std::vector<fs::path> written = {output_, journal_path_of(output_), with_suffix(output_, kStagingSuffix)};
  if (!spec.errors.empty() || !spec.table) {
    errors_ = writable_path(spec.errors.empty() ? default_errors_path(spec.output) : spec.errors);
    if (std::ranges::any_of(written, [&](const fs::path& path) { return is_same_file(path, errors_); })) {
      fail_usage("--errors needs a file of its own, not {}", errors_.string());
    }
    written.insert(written.end(), {errors_, with_suffix(errors_, kStagingSuffix)});
  }
  for (const fs::path& path : written) {
    if (is_same_file(path, spec.input == "-" ? "/dev/stdin" : spec.input)) {
      fail("{} is the job's input, and would be overwritten. Choose another output.", path.string());
    }
  }
}

void JobOutput::require_unclaimed(const Journal& journal) const {
  for (const fs::path& path : {output_, errors_}) {
    if (is_replaceable(path, journal)) continue;
    fail("{} already exists, and no journal says that this job wrote it. Choose another output, or give --overwrite.",
         path.string());
  }
}

void JobOutput::remove() const {
  fs::remove(output_);
  if (!errors_.empty()) fs::remove(errors_);
}

JobOutput::Rendition JobOutput::render(const JobSource& source, const Journal& journal,
                                       const std::function<void(const RenderedRow&)>& emit) const {
  std::vector<RowNumber> rows = source.rows;
  std::erase_if(rows, [&](RowNumber row) { return journal.outcome(row) == Outcome::pending; });
  Rendition rendition;
  OutputRecord& record = rendition.record;
  record.rows = std::ssize(rows);
  record.failed_rows = std::ranges::count(rows, Outcome::failed, [&](RowNumber row) { return journal.outcome(row); });
  record.is_finished = rows.size() == source.rows.size();
  record.keeps_formulas = keeps_formulas_;
  if (record.failed_rows > 0) record.errors_name = errors_.filename().string();

  const std::string header = source.task->header();
  if (!is_parquet_) {
    record.header_bytes = header.size();
    emit({.output = header});
    rendition.grades = render_rows(source, journal, rows, !errors_.empty(), emit);
    return rendition;
  }
  const fs::path folder = fs::absolute(output_).parent_path();
  File lines = File::scratch(folder);
  lines.append(header);
  rendition.grades = render_rows(source, journal, rows, !errors_.empty(), [&](const RenderedRow& row) {
    lines.append(row.output);
    emit({.errors = row.errors});
  });
  lines_to_parquet({lines, rows, source.input.unchanged_parquet(), has_embeddings_}, folder,
                   [&](std::string_view bytes) { emit({.output = std::string(bytes)}); });
  return rendition;
}

std::optional<Grades> JobOutput::check(const JobSource& source, const Journal& journal) const {
  if (journal.outputs().empty() || !fs::exists(output_)) return std::nullopt;
  Digester output;
  Digester errors;
  Rendition rendition = render(source, journal, [&](const RenderedRow& row) {
    output.add(row.output);
    errors.add(row.errors);
  });
  OutputRecord& record = rendition.record;
  record.digest = output.digest().hex();
  record.errors_digest = errors.digest().hex();
  const bool is_current = record == journal.outputs().back() && record.digest == digest_of_file(output_) &&
                          record.errors_digest == digest_of_file(errors_);
  return is_current ? std::optional(rendition.grades) : std::nullopt;
}

Grades JobOutput::write(const JobSource& source, Journal& journal) const {
  StagedFile output(output_);
  std::optional<StagedFile> errors;
  if (!errors_.empty()) errors.emplace(errors_);
  Rendition rendition = render(source, journal, [&](const RenderedRow& row) {
    output.append(row.output);
    if (errors) errors->append(row.errors);
  });
  OutputRecord& record = rendition.record;
  record.digest = output.seal().hex();
  record.errors_digest = (errors ? errors->seal() : digest_of("")).hex();

  const bool was_delivered = record.is_finished && !journal.outputs().empty() && journal.outputs().back() == record;
  if (const std::string earlier = journal.outputs().empty() ? "" : journal.outputs().back().errors_name;
      !earlier.empty() && earlier != errors_.filename()) {
    log_warning("{} is from an earlier run, with another --errors, and is no longer kept up to date.", earlier);
  }
  if (!was_delivered) journal.add_output(record);
  if (errors) deliver(*errors, journal, was_delivered, /*keeps_empty=*/false);
  deliver(output, journal, was_delivered, /*keeps_empty=*/true);
  return rendition.grades;
}

}  // namespace millrace
