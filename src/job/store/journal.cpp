#include "job/store/journal.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <optional>
#include <utility>

#include "base/arithmetic.h"
#include "base/brief_lock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "io/claim.h"
#include "io/staged_file.h"

namespace millrace {
namespace {

constexpr std::string_view kJournalMagic = "millrace-journal ";
constexpr std::chrono::milliseconds kSyncInterval{500};
constexpr size_t kChecksumDigits = 16;
constexpr size_t kMostQueuedBytes = size_t{4} << 20;

// A process that was killed keeps its lock until the system has torn it down, which with a GPU takes seconds.
constexpr double kLockPatienceSeconds = 5;

std::string first_journal_line(int format) { return fmt::format("{}{}\n", kJournalMagic, format); }

std::string checked_line(std::string_view record) {
  std::string line;
  line.reserve(kChecksumDigits + record.size() + 2);
  line.append(fmt::format("{:016x} ", checksum_of(record))).append(record) += '\n';
  return line;
}

std::optional<std::string_view> checked_record(std::string_view line) {
  if (line.size() <= kChecksumDigits) return std::nullopt;
  uint64_t checksum = 0;
  const std::string_view record = line.substr(kChecksumDigits + 1);
  const bool is_number =
      std::from_chars(line.begin(), &line[kChecksumDigits], checksum, 16).ptr == &line[kChecksumDigits];
  return is_number && checksum == checksum_of(record) ? std::optional(record) : std::nullopt;
}

std::exception_ptr failure_of(const std::function<void()>& action) {
  try {
    action();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

File open_locked(const std::filesystem::path& path, Journal::Access access, std::filesystem::perms most_open) {
  const bool writes = access == Journal::Access::write;
  if (is_symlink(path) && !is_regular_file(path))
    fail("{} is a link to no file, where a journal belongs. Remove it.", path.string());
  if (is_other(path)) fail("{} is not a regular file, so it cannot be a journal", path.string());
  for (const Stopwatch waiting;;) {
    File file(path, writes ? O_RDWR | O_CREAT | O_APPEND : O_RDONLY, most_open);
    if (access == Journal::Access::peek) return file;
    if (flock(file.descriptor(), (writes ? LOCK_EX : LOCK_SH) | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) {
        log_warning("{} cannot be locked ({}): see to it that only one run uses it.", path.string(),
                    system_error_text());
        return file;
      }
      if (waiting.seconds() > kLockPatienceSeconds) {
        fail("another run is already using this output ({} is locked). Let it end, or stop it.", path.string());
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      continue;
    }
    // Another run may have removed or replaced it between our opening and locking it.
    struct stat held{};
    struct stat named{};
    if (fstat(file.descriptor(), &held) != 0) file.fail_to("examine");
    if (stat(path.c_str(), &named) == 0 && named.st_ino == held.st_ino) return file;
  }
}

}  // namespace

Journal::Journal(std::filesystem::path path, Access access, std::filesystem::perms most_open)
    : path_(std::move(path)), access_(access), most_open_(most_open), file_(open_locked(path_, access, most_open)) {
  read_first_line();
}

Journal::Journal(File scratch) : access_(Access::write), file_(std::move(scratch)) {}

Journal::~Journal() {
  syncer_ = {};
  struct stat status{};
  const bool is_unused = fstat(file_.descriptor(), &status) == 0 && status.st_size == 0;
  if (access_ == Access::write && is_unused && defect_.empty()) unlink(path_.c_str());
}

void Journal::open() {
  syncer_ = {};
  file_ = open_locked(path_, access_, most_open_);
  has_appended_ = false;
  read_first_line();
}

void Journal::read_first_line() {
  const std::string own = first_journal_line(kJournalFormat);
  const std::string head = file_.read(0, own.size());
  const bool is_new = head != own && own.starts_with(head) && !is_symlink(path_);
  format_ = head == own || is_new ? kJournalFormat : head == first_journal_line(1) ? 1 : kForeignFormat;
  end_ = format_ == kForeignFormat || is_new ? 0 : head.size();
  defect_ = format_ != kForeignFormat         ? ""
            : head.starts_with(kJournalMagic) ? "has the format of a later version of Millrace"
                                              : "is not a journal";
}

int64_t Journal::replay(const std::function<bool(std::string_view, uint64_t)>& take) {
  if (end_ == 0) return 0;
  uint64_t offset = end_ = first_journal_line(format_).size();
  int64_t damaged = 0;
  int64_t unsound = 0;
  std::string line;
  file_.read_blocks(offset, [&](std::string_view block, bool /*last*/) {
    std::string_view rest = block;
    for (size_t end = rest.find('\n'); end != std::string_view::npos; end = rest.find('\n')) {
      line += rest.substr(0, end);
      rest.remove_prefix(end + 1);
      const std::optional<std::string_view> record = checked_record(line);
      const bool is_sound = record && take(*record, offset);
      offset += line.size() + 1;
      if (is_sound) end_ = offset;
      damaged += is_sound ? std::exchange(unsound, 0) : 0;
      unsound += is_sound ? 0 : 1;
      line.clear();
    }
    line += rest;
    return block.size();
  });
  return damaged;
}

uint64_t Journal::append(std::string_view record) {
  const std::string line = checked_line(record);
  std::unique_lock lock = brief_lock(mutex_);
  written_.wait(lock, [this] { return failure_ || queue_.size() < kMostQueuedBytes; });
  if (failure_) std::rethrow_exception(failure_);
  if (!std::exchange(has_appended_, true)) failure_ = failure_of([this] { start_appending(); });
  if (failure_) std::rethrow_exception(failure_);
  queue_ += line;
  const uint64_t offset = end_.fetch_add(line.size());
  if (unwritten_from_ == kAllWritten) write_queue(lock);
  return offset;
}

void Journal::start_appending() {
  MILLRACE_CHECK(format_ == kJournalFormat && access_ == Access::write);
  file_.truncate(end_);
  if (end_ == 0) {
    file_.append(first_journal_line(kJournalFormat));
    end_ = file_.size();
    if (!path_.empty()) sync_folder_of(path_);
  }
  if (!path_.empty()) start_syncing();
}

// The other threads go on meanwhile, and all that they add takes one more call of the system.
void Journal::write_queue(std::unique_lock<std::mutex>& lock) {
  while (!queue_.empty() && !failure_) {
    unwritten_from_ = end_ - queue_.size();
    writing_.swap(queue_);
    written_.notify_all();
    lock.unlock();
    const std::exception_ptr failure = failure_of([this] { file_.append(writing_); });
    writing_.clear();
    lock_briefly(lock);
    if (!failure_) failure_ = failure;
    is_dirty_ = true;
  }
  if (!failure_) unwritten_from_ = kAllWritten;
  written_.notify_all();
  if (failure_) std::rethrow_exception(failure_);
}

void Journal::await_written(uint64_t end) const {
  if (end <= unwritten_from_) return;
  std::unique_lock lock(mutex_);
  written_.wait(lock, [&] { return failure_ || end <= unwritten_from_; });
  if (failure_) std::rethrow_exception(failure_);
}

std::string Journal::read(uint64_t offset) const {
  await_written(offset + 1);
  std::string line;
  size_t end = std::string::npos;
  for (size_t size = usual_record_bytes_; end == std::string::npos; size *= 4) {
    line = file_.read(offset, size);
    end = line.find('\n');
    if (line.size() < size) break;
  }
  if (end == std::string::npos || !checked_record(std::string_view(line).substr(0, end))) {
    fail("{} was changed while the job was running. The same command does the damaged answers again.", file_.name());
  }
  // In round figures, so that the threads seldom write what they all read.
  const size_t usual = std::min<size_t>(round_up(end + end / 4, size_t{256}), 1 << 16);
  if (usual_record_bytes_ != usual) usual_record_bytes_ = usual;
  line.resize(end);
  return line.erase(0, kChecksumDigits + 1);
}

void Journal::sync() {
  await_written(end_);
  if (!path_.empty()) file_.sync();
  // The system reports a failed write once, and perhaps to the other thread.
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

void Journal::rewrite(const std::function<void(const Add&)>& fill) {
  StagedFile staged(std::filesystem::canonical(path_), most_open_);
  uint64_t size = 0;
  const auto put = [&](const std::string& line) {
    staged.append(line);
    return std::exchange(size, size + line.size());
  };
  put(first_journal_line(kJournalFormat));
  fill([&](std::string_view record) { return put(checked_line(record)); });
  staged.seal();
  staged.publish();
  open();
}

void Journal::set_aside() {
  const std::filesystem::path aside = free_name_aside(path_);
  std::filesystem::rename(path_, aside);
  log_warning("{} cannot be used for this job, and is kept as {}.", path_.string(), aside.string());
  open();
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
      const std::exception_ptr failure = failure_of([this] { file_.sync(); });
      lock.lock();
      if (!failure_) failure_ = failure;
    }
  });
}

std::string_view take_word(std::string_view& fields) {
  const std::string_view word = fields.substr(0, fields.find(' '));
  fields.remove_prefix(std::min(fields.size(), word.size() + 1));
  return word;
}

bool take_number(std::string_view& fields, int64_t& number) {
  const std::string_view word = take_word(fields);
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return error == std::errc() && end == word.data() + word.size();
}

}  // namespace millrace
