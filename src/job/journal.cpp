#include "job/journal.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "base/version.h"

namespace millrace {
namespace {

constexpr std::string_view kJournalMagic = "millrace-journal ";
constexpr std::chrono::milliseconds kSyncInterval{500};

std::string first_journal_line() { return fmt::format("{}{}\n", kJournalMagic, kJournalFormat); }

std::string checked_line(std::string_view record) { return fmt::format("{:016x} {}\n", checksum_of(record), record); }

std::string_view take_word(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find(' '));
  text.remove_prefix(std::min(text.size(), word.size() + 1));
  return word;
}

template <typename T, typename... Base>
bool take_number(std::string_view& text, T& number, Base... base) {
  const std::string_view word = take_word(text);
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number, base...);
  return error == std::errc() && end == word.data() + word.size();
}

std::string job_line(const JobRecord& job) {
  Json record;
  record["identity"] = parse_json(job.identity, "a job's identity");
  record["input_rows"] = job.input_rows;
  record["created"] = job.stamp.created;
  record["template_time"] = job.stamp.template_time;
  record["model_name"] = job.stamp.model_name;
  record["written_by"] = version();
  return checked_line("job " + dump_json(record));
}

int64_t integer_in(const Json& record, const char* key, int64_t least = 0, int64_t most = INT64_MAX) {
  const Json& value = record.at(key);
  if (!value.is_number_integer() || value.get<int64_t>() < least || value.get<int64_t>() > most) {
    fail("{} is out of range", key);
  }
  return value.get<int64_t>();
}

JobRecord read_job_record(const Json& record) {
  if (!record.at("identity").is_object()) fail("the identity is not an object");
  return {dump_json(record.at("identity")),
          static_cast<RowNumber>(integer_in(record, "input_rows", 0, INT32_MAX)),
          {integer_in(record, "created", INT64_MIN), integer_in(record, "template_time", INT64_MIN),
           record.at("model_name").get<std::string>()}};
}

std::string output_line(const OutputRecord& output) {
  Json record;
  record["digest"] = output.digest;
  record["errors_digest"] = output.errors_digest;
  record["errors_name"] = output.errors_name;
  record["header_bytes"] = output.header_bytes;
  record["rows"] = output.rows;
  record["failed_rows"] = output.failed_rows;
  record["finished"] = output.is_finished;
  if (output.keeps_formulas) record["keeps_formulas"] = true;
  return checked_line("output " + dump_json(record));
}

OutputRecord read_output_record(const Json& record) {
  return {record.at("digest").get<std::string>(),      record.at("errors_digest").get<std::string>(),
          record.at("errors_name").get<std::string>(), static_cast<uint64_t>(integer_in(record, "header_bytes")),
          integer_in(record, "rows", 0, INT32_MAX),    integer_in(record, "failed_rows", 0, INT32_MAX),
          record.at("finished").get<bool>(),           record.value("keeps_formulas", false)};
}

File open_locked(const std::filesystem::path& path, Journal::Access access) {
  const bool writes = access == Journal::Access::write;
  for (;;) {
    File file(path, writes ? O_RDWR | O_CREAT | O_APPEND : O_RDONLY);
    if (flock(file.descriptor(), (writes ? LOCK_EX : LOCK_SH) | LOCK_NB) != 0) {
      if (errno == EWOULDBLOCK) {
        fail("another run is already using this output ({} is locked). Let it end, or stop it.", path.string());
      }
      log_warning("{} cannot be locked ({}): see to it that only one run uses it.", path.string(), system_error_text());
    }
    // A run that wrote nothing removes its journal, perhaps between our opening and locking it.
    struct stat held{};
    struct stat named{};
    if (fstat(file.descriptor(), &held) != 0) file.fail_to("examine");
    if (stat(path.c_str(), &named) == 0 && named.st_ino == held.st_ino) return file;
  }
}

}  // namespace

std::filesystem::path journal_path_of(const std::filesystem::path& output) { return with_suffix(output, ".journal"); }

Journal::Journal(const std::filesystem::path& path, Access access)
    : path_(path), access_(access), file_(open_locked(path, access)) {
  const std::string expected = first_journal_line();
  const std::string head = file_.read(0, expected.size());
  if (head == expected) {
    replay();
  } else if (!expected.starts_with(head)) {
    defect_ = head.starts_with(kJournalMagic) ? "has the format of another version of Millrace" : "is not a journal";
  }
}

Journal::~Journal() {
  syncer_ = {};
  struct stat status{};
  const bool is_unused = fstat(file_.descriptor(), &status) == 0 && status.st_size == 0;
  if (access_ == Access::write && is_unused) unlink(path_.c_str());
}

void Journal::replay() {
  uint64_t offset = end_ = first_journal_line().size();
  int64_t unreadable = 0;
  std::string line;
  file_.read_blocks(offset, [&](std::string_view block, bool /*last*/) {
    std::string_view rest = block;
    for (size_t end = rest.find('\n'); end != std::string_view::npos; end = rest.find('\n')) {
      line += rest.substr(0, end);
      rest.remove_prefix(end + 1);
      offset += line.size() + 1;
      if (replay_line(line, offset - 1)) {
        end_ = offset;
        damaged_records_ += std::exchange(unreadable, 0);
      } else {
        ++unreadable;
      }
      line.clear();
    }
    line += rest;
    return block.size();
  });
  if (!job_ && unreadable > 1) defect_ = "is damaged where it says which job it belongs to";
}

// `end` is where the line's last byte ends in the file. Returns whether it is a sound record.
bool Journal::replay_line(std::string_view line, uint64_t end) {
  uint64_t checksum = 0;
  if (!take_number(line, checksum, 16) || checksum != checksum_of(line)) return false;
  const std::string_view kind = take_word(line);
  if (kind == "row") return replay_row(line, end);
  if (kind == "twin") {
    RowNumber row = 0;
    RowNumber original = 0;
    if (!take_number(line, row) || !take_number(line, original) || !has_place_for(std::max(row, original)))
      return false;
    set_entry(row, entry(original));
    return true;
  }
  if (kind == "spent") return job_ && take_number(line, seconds_spent_);
  try {
    if (kind == "job") {
      job_ = read_job_record(parse_json(line, "a record"));
    } else if (kind == "output") {
      outputs_.push_back(read_output_record(parse_json(line, "a record")));
    }
  } catch (const std::exception&) {
    return false;
  }
  return job_.has_value();
}

bool Journal::replay_row(std::string_view fields, uint64_t end) {
  RowNumber row = 0;
  if (!take_number(fields, row) || !has_place_for(row)) return false;
  const auto* name = std::ranges::find(kOutcomeNames, take_word(fields));
  if (name == std::end(kOutcomeNames)) return false;
  const bool truncated = take_word(fields) == "truncated";
  set_entry(row, {end - fields.size(), static_cast<uint32_t>(fields.size()), static_cast<Outcome>(name - kOutcomeNames),
                  truncated});
  return has_rows_ = true;
}

void Journal::restart(const JobRecord& job) {
  file_.truncate(end_ = 0);
  pages_.clear();
  outputs_.clear();
  has_rows_ = false;
  seconds_spent_ = 0;
  job_ = job;
  append(first_journal_line() + job_line(job));
  sync();
  sync_folder_of(path_);
  start_syncing();
}

void Journal::resume(const JobRecord& job) {
  if (file_.size() != end_) file_.truncate(end_);
  if (job.identity != job_->identity || job.input_rows != job_->input_rows) append(job_line(job));
  job_ = job;
  start_syncing();
}

void Journal::add_row(RowNumber row, const RowResult& result, std::span<const RowNumber> twins) {
  std::string lines = checked_line(fmt::format("row {} {} {} {}", row, outcome_name(result.outcome),
                                               result.truncated ? "truncated" : "whole", result.json));
  const size_t json_start = lines.size() - 1 - result.json.size();
  for (const RowNumber twin : twins) lines += checked_line(fmt::format("twin {} {}", twin, row));

  const std::scoped_lock lock(mutex_);
  const Entry added{end_ + json_start, static_cast<uint32_t>(result.json.size()), result.outcome, result.truncated};
  append(lines);
  set_entry(row, added);
  for (const RowNumber twin : twins) set_entry(twin, added);
  has_rows_ = true;
}

void Journal::add_seconds_spent(double total) {
  const std::scoped_lock lock(mutex_);
  append(checked_line(fmt::format("spent {:.1f}", total)));
  seconds_spent_ = total;
}

void Journal::add_output(const OutputRecord& output) {
  {
    const std::scoped_lock lock(mutex_);
    append(output_line(output));
    outputs_.push_back(output);
  }
  sync();
}

// The caller holds the mutex, or no other thread has started.
void Journal::append(std::string_view lines) {
  if (failure_) std::rethrow_exception(failure_);
  try {
    file_.append(lines);
  } catch (const Error&) {
    failure_ = std::current_exception();
    throw;
  }
  end_ += lines.size();
  is_dirty_ = true;
}

void Journal::sync() {
  file_.sync();
  // The system reports a failed write once, and perhaps to the other thread.
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

// On its own thread, so that a slow disk does not hold up the rows.
void Journal::start_syncing() {
  syncer_ = std::jthread([this](const std::stop_token& stop) {
    std::condition_variable_any pause;
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested()) {
      pause.wait_for(lock, stop, kSyncInterval, [] { return false; });
      if (!std::exchange(is_dirty_, false)) continue;
      lock.unlock();
      std::exception_ptr failure;
      try {
        file_.sync();
      } catch (const Error&) {
        failure = std::current_exception();
      }
      lock.lock();
      if (!failure_) failure_ = failure;
    }
  });
}

Journal::Entry Journal::entry(RowNumber row) const {
  const auto page = pages_.find(row / kRowsInPage);
  return page != pages_.end() ? page->second[row % kRowsInPage] : Entry{};
}

RowResult Journal::read(RowNumber row) const {
  const Entry place = entry(row);
  RowResult result{place.outcome, place.truncated, file_.read(place.offset, place.size)};
  if (result.json.size() != place.size) fail("{} was shortened while the job was running", file_.name());
  return result;
}

}  // namespace millrace
