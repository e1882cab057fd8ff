// The append-only record of a job's finished rows, from which it resumes and its output is written.
// docs/journal.md describes the format.
#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <vector>

#include "io/file.h"
#include "job/result.h"
#include "table/input.h"

namespace millrace {

inline constexpr int kJournalFormat = 1;

std::filesystem::path journal_path_of(const std::filesystem::path& output);

struct JobRecord {
  std::string identity;  // A JSON object: see identity.h.
  RowNumber input_rows = 0;
  JobStamp stamp;
};

// Written just before the output appears, so that the job can tell its own files from anybody else's.
struct OutputRecord {
  std::string digest;
  std::string errors_digest;
  std::string errors_name;  // Empty if there is no errors file.
  uint64_t header_bytes = 0;
  int64_t rows = 0;
  int64_t failed_rows = 0;
  bool is_finished = false;
  bool keeps_formulas = false;  // --no-escape-formulas

  bool operator==(const OutputRecord&) const = default;
};

class Journal {
 public:
  enum class Access { read, write };

  // Locks the journal and reads it, changing nothing. Throws if a run is using it.
  Journal(const std::filesystem::path& path, Access access);
  ~Journal();

  // Why the file cannot be resumed from, as in "is not a journal"; empty if it can, or if it is new.
  const std::string& defect() const { return defect_; }
  const std::optional<JobRecord>& job() const { return job_; }
  const std::vector<OutputRecord>& outputs() const { return outputs_; }
  bool has_rows() const { return has_rows_; }
  int64_t damaged_records() const { return damaged_records_; }  // Not counting a torn last one.
  double seconds_spent() const { return seconds_spent_; }

  // One of these comes before anything is added. `restart` discards all; `resume` only a torn last record.
  void restart(const JobRecord& job);
  void resume(const JobRecord& job);

  // Safe on any thread. A record survives the process at once, and a power cut within a second.
  void add_row(RowNumber row, const RowResult& result, std::span<const RowNumber> twins);
  void add_seconds_spent(double total);
  void add_output(const OutputRecord& output);  // On the disk when it returns.
  void sync();

  // Not while rows are being added.
  Outcome outcome(RowNumber row) const { return entry(row).outcome; }
  bool is_truncated(RowNumber row) const { return entry(row).truncated; }
  size_t size(RowNumber row) const { return entry(row).size; }
  RowResult read(RowNumber row) const;

 private:
  struct Entry {
    uint64_t offset = 0;  // Of the result's JSON.
    uint32_t size = 0;
    Outcome outcome = Outcome::pending;
    bool truncated = false;
  };

  static constexpr RowNumber kRowsInPage = 256;

  Entry entry(RowNumber row) const;
  void set_entry(RowNumber row, const Entry& entry) { pages_[row / kRowsInPage][row % kRowsInPage] = entry; }
  bool has_place_for(RowNumber row) const { return job_ && row < job_->input_rows; }

  void replay();
  bool replay_line(std::string_view line, uint64_t end);
  bool replay_row(std::string_view fields, uint64_t end);
  void append(std::string_view lines);
  void start_syncing();

  std::filesystem::path path_;
  Access access_;
  File file_;
  std::string defect_;
  std::optional<JobRecord> job_;
  // Made as rows are recorded, so that no number in the file decides how much memory is taken.
  std::unordered_map<RowNumber, std::array<Entry, kRowsInPage>> pages_;
  std::vector<OutputRecord> outputs_;
  bool has_rows_ = false;
  int64_t damaged_records_ = 0;
  double seconds_spent_ = 0;

  std::mutex mutex_;
  uint64_t end_ = 0;  // Of the last whole record.
  bool is_dirty_ = false;
  std::exception_ptr failure_;  // After a failed write nothing more is added: it would follow half a record.
  std::jthread syncer_;
};

}  // namespace millrace
