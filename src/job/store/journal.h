// An append-only file of checksummed lines, held under a lock. docs/journal.md describes what they say.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "io/file.h"

namespace millrace {

inline constexpr int kJournalFormat = 2;

// Of a journal that this release cannot open.
inline constexpr int kForeignFormat = -1;

class Journal {
 public:
  enum class Access {
    peek,  // Reads one that a run may be adding to.
    read,
    write,
  };

  // Changes nothing. Throws if a run keeps using it for some seconds.
  Journal(std::filesystem::path path, Access access, std::filesystem::perms most_open = std::filesystem::perms::all);
  explicit Journal(File scratch);
  ~Journal();

  const std::filesystem::path& path() const { return path_; }
  int format() const { return format_; }                 // That of this release, for a file that is new.
  const std::string& defect() const { return defect_; }  // With kForeignFormat, as in "is not a journal".
  uint64_t size() const { return end_; }                 // Up to the end of the last sound record.

  // Gives `take` each record whose checksum is right; it returns whether the record is sound. Returns the number that
  // are not, less a torn last one. It comes before any `append`.
  int64_t replay(const std::function<bool(std::string_view record, uint64_t offset)>& take);

  // These are safe on any thread. A record is written at once or, if another thread is writing, by that thread
  // next. From then on it survives the process, and within a second a power cut.
  uint64_t append(std::string_view record);  // Returns its offset.
  std::string read(uint64_t offset) const;   // Throws unless it is whole and has its checksum.
  void sync();

  // Replaces the file, whole or not at all, with the records that `fill` adds. `add` returns each one's offset.
  using Add = std::function<uint64_t(std::string_view record)>;
  void rewrite(const std::function<void(const Add& add)>& fill);

  void set_aside();  // Keeps the file under another name, and starts an empty one.

 private:
  void open();
  void read_first_line();
  void start_appending();
  void write_queue(std::unique_lock<std::mutex>& lock);
  void await_written(uint64_t end) const;
  void start_syncing();

  std::filesystem::path path_;
  Access access_;
  std::filesystem::perms most_open_ = std::filesystem::perms::all;
  File file_;
  int format_ = kJournalFormat;
  std::string defect_;
  mutable std::atomic<size_t> usual_record_bytes_ = 256;

  static constexpr uint64_t kAllWritten = UINT64_MAX;

  mutable std::mutex mutex_;
  mutable std::condition_variable written_;
  std::string queue_;  // Lines that came during a write.
  std::string writing_;
  std::atomic<uint64_t> unwritten_from_ = kAllWritten;
  std::atomic<uint64_t> end_ = 0;
  bool has_appended_ = false;
  bool is_dirty_ = false;
  std::exception_ptr failure_;  // After a failed write nothing more is added: it would follow half a record.
  std::jthread syncer_;
};

// A record's fields have a space between them. These take the first off `fields`.
std::string_view take_word(std::string_view& fields);
bool take_number(std::string_view& fields, int64_t& number);

}  // namespace millrace
