// Answers by the content of their questions, kept in a journal. Memory holds eight bytes for each.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "ask/answer.h"
#include "job/store/journal.h"
#include "job/store/records.h"

namespace millrace {

// The last two are kept apart from the digest because most answers would be the same under other values of them.
struct AnswerKey {
  Digest question;
  int limit = 0;                  // Of the answer's tokens. Negative for a default, which the context may lower.
  std::string overflow = "fail";  // What is done to a row that is too long, as one word.
};

// Which of the stored answers count.
struct Lookup {
  uint64_t floor = 0;  // Those whose records lie between these two.
  uint64_t ceiling = UINT64_MAX;
  uint64_t errors_floor = 0;
  bool takes_stale = false;  // Failing all else, one that failed or was cut off under other settings.
  const std::vector<OffsetRange>* within = nullptr;  // If set, only those that lie in one of these.

  uint64_t verdicts_floor = 0;  // What a cascade decided before this is void.
  bool starts_cascades = true;  // Otherwise a row that has no verdict is the large model's.
};

struct StoredAnswer {
  Answer answer;
  uint64_t offset = 0;
};

// A set of answers, by their records' offsets. No two records start within 64 bytes of each other.
class AnswerSet {
 public:
  bool insert(uint64_t offset);  // Returns whether it is new.
  bool contains(uint64_t offset) const { return offset / kSlotBytes < slots_.size() && slots_[offset / kSlotBytes]; }

  // As few as hold these answers and no others of `all`.
  std::vector<OffsetRange> ranges_within(const AnswerSet& all) const;

  static constexpr uint64_t kSlotBytes = 64;

 private:
  std::vector<bool> slots_;
};

class AnswerStore {
 public:
  // Reads the journal, which is of this release's format and must outlive it.
  explicit AnswerStore(Journal& journal);

  const JournalHistory& history() const { return history_; }
  int64_t damaged_records() const { return damaged_records_; }
  uint64_t size() const { return journal_.size(); }
  bool has_answers_after(uint64_t offset) const;

  // These are safe on any thread. Of the answers that fit, the oldest success wins, so a row never changes under a job.
  std::optional<StoredAnswer> find(const AnswerKey& key, const Lookup& lookup) const;
  uint64_t add(const AnswerKey& key, const Answer& answer);
  Answer read(uint64_t offset) const;  // One that `find` gave.

  // For a record that holds no answer. On one thread at a time, as are the rest.
  void note(std::string_view record);
  void sync() { journal_.sync(); }

  std::vector<OffsetRange> ranges_of(const AnswerSet& answers) const { return answers.ranges_within(all_); }
  int64_t count_missing(const std::vector<OffsetRange>& ranges, const AnswerSet& answers) const;

  // Deletes all answers but `used`, of which the last output holds `held`, and all cascades but those with `keys`.
  // Returns how many went.
  int64_t keep_only(const AnswerSet& used, const AnswerSet& held, std::span<const std::string> keys);

 private:
  void load();
  void index(Digest question, uint64_t offset);
  std::mutex& mutex_of(Digest question) const { return bucket_mutexes_[question.high % bucket_mutexes_.size()]; }

  Journal& journal_;
  JournalHistory history_;
  int64_t damaged_records_ = 0;

  std::vector<std::vector<uint64_t>> buckets_;          // Each entry is 24 more bits of the digest, and an offset.
  mutable std::array<std::mutex, 256> bucket_mutexes_;  // Each for every 256th bucket.

  mutable std::mutex mutex_;
  AnswerSet all_;
  uint64_t last_offset_ = 0;
};

std::string answer_record(const AnswerKey& key, const Answer& answer);

}  // namespace millrace
