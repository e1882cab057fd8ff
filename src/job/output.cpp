#include "job/output.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/log.h"
#include "io/claim.h"
#include "io/staged_file.h"
#include "table/table_writer.h"

namespace millrace {
namespace {

namespace fs = std::filesystem;

bool holds_anything(const fs::path& path) { return fs::exists(path) && fs::file_size(path) > 0; }

// A file that is only the start of the right one is a torn copy. Any other change is somebody's work.
bool is_somebodys_work(const StagedFile& staged, const JournalHistory& history) {
  if (!holds_anything(staged.path())) return false;
  const std::string digest = digest_of_file(staged.path());
  const auto is_it = [&](const OutputRecord& output) {
    return output.facts.digest == digest || output.facts.errors_digest == digest;
  };
  return std::ranges::none_of(history.outputs, is_it) && !staged.starts_with(File(staged.path(), O_RDONLY));
}

// It is a copy that stays, so that the new file takes the mode of the old.
void keep_aside(const fs::path& path) {
  const fs::path aside = free_name_aside(path);
  std::error_code no_links;
  fs::create_hard_link(path, aside, no_links);
  if (no_links) fs::copy_file(path, aside);
  log_warning("{} was not as this job left it, and is kept as {}.", path.string(), aside.string());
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

fs::path journal_path_of(const fs::path& output) { return with_suffix(output, ".journal"); }

fs::path default_errors_path(const fs::path& output) { return with_suffix(output, ".errors.jsonl"); }

std::string digest_of_file(const fs::path& path) {
  return (fs::exists(path) ? File(path, O_RDONLY).digest() : digest_of("")).hex();
}

JobOutput::JobOutput(const JobSpec& spec) : journal_(spec.journal) {
  if (!spec.output.empty() && spec.output != "-") {
    output_ = writable_path(spec.output);
    if (journal_.empty()) journal_ = journal_path_of(output_);
    if (spec.is_table()) {
      require_table_format(spec.output);
    } else if (find_table_format(spec.output).value_or(TableFormat::jsonl) != TableFormat::jsonl) {
      fail_usage("a batch file's results are JSON Lines, not {}. If the input is a table, give --prompt",
                 spec.output.extension().string());
    }
    if (!spec.errors.empty() || !spec.is_table())
      errors_ = writable_path(spec.errors.empty() ? default_errors_path(spec.output) : spec.errors);
    if (is_same_file(journal_, output_)) fail_usage("--journal needs a file of its own, not {}", journal_.string());
    if (!errors_.empty() && (is_same_file(errors_, output_) || is_same_file(errors_, journal_)))
      fail_usage("--errors needs a file of its own, not {}", errors_.string());
  }
  std::vector<fs::path> inputs;
  for (const InputFile& file : list_input_files(spec.input))
    inputs.push_back(file.path == "-" ? "/dev/stdin" : file.path);
  most_open_ = common_perms(inputs);
  for (const auto& [path, flag] : {std::pair(output_, "--output"), {journal_, "the journal"}, {errors_, "--errors"}}) {
    if (path.empty()) continue;
    const auto is_it = [&](const fs::path& input) { return is_same_file(path, input); };
    if (would_be_input(path, spec.input) || (fs::exists(path) && std::ranges::any_of(inputs, is_it))) {
      fail("{} is the job's input, or would be among its inputs. Choose another output.", path.string());
    }
    require_apart(path, flag, spec.input.paths);
    require_apart(path, flag, spec.files_read);
  }
}

void JobOutput::require_unclaimed() const {
  for (const fs::path& path : {output_, errors_}) {
    if (holds_anything(path))
      fail("{} already exists, and no journal says that this job wrote it. Choose another output, or give --overwrite.",
           path.string());
  }
}

void JobOutput::require_writable() const {
  for (const fs::path& path : {output_, errors_}) {
    if (!path.empty()) require_writable_folder_of(path);
  }
}

const OutputRecord* JobOutput::record_on_disk(const JournalHistory& history) const {
  if (history.outputs.empty() || !holds_anything(output_)) return nullptr;
  const std::string digest = history.outputs.size() > 1 ? digest_of_file(output_) : "";
  const auto found = std::find_if(history.outputs.rbegin(), history.outputs.rend(),
                                  [&](const OutputRecord& output) { return output.facts.digest == digest; });
  return found != history.outputs.rend() ? &*found : &history.outputs.back();
}

OutputFacts JobOutput::render(const JobSource& source, Rendering& rendering, const ByteSink& output,
                              const ByteSink& errors) const {
  const TableWriter* writer = source.task->writer();
  std::string buffer = writer != nullptr ? writer->header() : "";
  OutputFacts facts{.keeps_formulas = !source.spec.escape_formulas};
  if (writer == nullptr || !writer->needs_packing()) {
    facts.header_bytes = buffer.size();
    output(buffer);
    rendering.emit_rest([&](RowNumber, const RenderedRow& row) {
      output(row.output);
      if (!errors_.empty()) errors(row.errors);
    });
  } else {
    // Vectors are most of the bytes, and the journal has them already.
    std::vector<uint64_t> vectors;
    WrittenTable table{.bytes = File::scratch(scratch_folder_of(source.spec)),
                       .vectors = [&](const ByteSink& sink) { rendering.emit_vectors(vectors, sink); }};
    rendering.emit_rest([&](RowNumber number, const RenderedRow& row) {
      table.rows.push_back(number);
      vectors.insert(vectors.end(), row.vectors.begin(), row.vectors.end());
      buffer += row.output;
      if (buffer.size() > size_t{1} << 20) table.bytes.append(std::exchange(buffer, {}));
      if (!errors_.empty()) errors(row.errors);
    });
    table.bytes.append(buffer);
    writer->pack(table, output);
  }
  facts.rows = rendering.counts().finished_rows;
  facts.failed_rows = rendering.counts().failed_rows;
  facts.is_finished = facts.rows == source.rows.size();
  if (facts.failed_rows > 0) facts.errors_name = errors_.filename().string();
  return facts;
}

bool JobOutput::is_current(const JobSource& source, Rendering& rendering, const JournalHistory& history) const {
  Digester output;
  Digester errors;
  OutputFacts facts = render(
      source, rendering, [&](std::string_view bytes) { output.add(bytes); },
      [&](std::string_view bytes) { errors.add(bytes); });
  facts.digest = output.digest().hex();
  facts.errors_digest = errors.digest().hex();
  return facts == history.outputs.back().facts && fs::exists(output_) && facts.digest == digest_of_file(output_) &&
         facts.errors_digest == digest_of_file(errors_);
}

void JobOutput::write(const JobSource& source, Rendering& rendering, AnswerStore& store) const {
  const JobSpec& spec = source.spec;
  StagedFile output(output_, most_open_);
  std::optional<StagedFile> errors;
  if (!errors_.empty()) errors.emplace(errors_, most_open_);
  OutputFacts facts = render(
      source, rendering, [&](std::string_view bytes) { output.append(bytes); },
      [&](std::string_view bytes) { errors->append(bytes); });
  facts.digest = output.seal().hex();
  facts.errors_digest = (errors ? errors->seal() : digest_of("")).hex();

  const JournalHistory& history = store.history();
  const std::optional<OutputRecord> last =
      history.outputs.empty() ? std::nullopt : std::optional(history.outputs.back());
  const bool was_delivered = facts.is_finished && last && last->facts == facts && last->is_delivered;
  if (last && !last->facts.errors_name.empty() && last->facts.errors_name != errors_.filename()) {
    log_warning("{} is from an earlier run, with another --errors, and is no longer kept up to date.",
                last->facts.errors_name);
  }
  const auto deliver = [&](StagedFile& staged, bool keeps_empty) {
    if ((last || !spec.overwrite) && is_somebodys_work(staged, history)) {
      if (was_delivered && !spec.overwrite) {
        return log_warning(
            "{} has changed since the job wrote it, and is left as it is. With --overwrite it is kept aside and "
            "written again.",
            staged.path().string());
      }
      keep_aside(staged.path());
    }
    keeps_empty || !staged.empty() ? staged.publish() : static_cast<void>(fs::remove(staged.path()));
  };

  // Shards that end together take turns, so that each sees what the other wrote.
  const File folder(fs::absolute(errors_.empty() ? output_ : errors_).parent_path(), O_RDONLY | O_DIRECTORY);
  if (errors && spec.selection.shard.count > 1) {
    flock(folder.descriptor(), LOCK_EX);
    if (!last && !spec.overwrite && holds_anything(errors_))
      fail("{} has appeared while this shard ran. Give each shard its own --errors, and run it again.",
           errors_.string());
  }
  store.note(output_record(facts, store.ranges_of(rendering.successes())));
  store.sync();
  if (errors) deliver(*errors, /*keeps_empty=*/false);
  deliver(output, /*keeps_empty=*/true);
  store.note(kDeliveredRecord);
  store.sync();
}

}  // namespace millrace
