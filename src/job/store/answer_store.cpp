#include "job/store/answer_store.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/brief_lock.h"

namespace millrace {
namespace {

constexpr size_t kAnswerBuckets = size_t{1} << 16;
constexpr int kOffsetBits = 40;
constexpr uint64_t kOffsetMask = (uint64_t{1} << kOffsetBits) - 1;

struct AnswerFields {
  Digest question;
  int64_t limit = 0;
  std::string_view overflow;
  std::string_view json;
};

std::optional<AnswerFields> split_answer_record(std::string_view record) {
  if (take_word(record) != "answer") return std::nullopt;
  AnswerFields fields;
  const std::string_view digest = take_word(record);
  const auto read_half = [&](size_t at, uint64_t& half) {
    return std::from_chars(&digest[at], &digest[at] + 16, half, 16).ptr == &digest[at] + 16;
  };
  if (digest.size() != 32 || !read_half(0, fields.question.high) || !read_half(16, fields.question.low))
    return std::nullopt;
  if (!take_number(record, fields.limit) || fields.limit < -INT32_MAX || fields.limit > INT32_MAX) return std::nullopt;
  fields.overflow = take_word(record);
  fields.json = record;
  return fields.overflow.empty() || !record.starts_with(R"({"tokens":)") ? std::nullopt : std::optional(fields);
}

bool was_cut_off(const Answer& answer) { return answer.finish == FinishReason::length; }

// Whether asking now would give what was stored.
bool fits_key(const AnswerFields& stored, const Answer& answer, const AnswerKey& key) {
  const bool is_same_overflow = stored.overflow == key.overflow;
  if (answer.error) return is_same_overflow && stored.limit == key.limit;
  if (!is_same_overflow && (answer.truncated || std::holds_alternative<Cuts>(answer.value))) return false;
  if (was_cut_off(answer)) return std::abs(stored.limit) == std::abs(key.limit);
  const int64_t tokens = answer.usage.output_tokens - answer.reasoning_tokens;  // 0: not known.
  return std::abs(key.limit) >= (tokens > 0 ? std::min(tokens, std::abs(stored.limit)) : std::abs(stored.limit));
}

}  // namespace

bool AnswerSet::insert(uint64_t offset) {
  const bool is_new = !contains(offset);
  if (offset / kSlotBytes >= slots_.size()) slots_.resize(offset / kSlotBytes + 1);
  slots_[offset / kSlotBytes] = true;
  return is_new;
}

std::vector<OffsetRange> AnswerSet::ranges_within(const AnswerSet& all) const {
  std::vector<OffsetRange> ranges;
  bool is_open = false;
  for (uint64_t offset = 0; offset < slots_.size() * kSlotBytes; offset += kSlotBytes) {
    if (!all.contains(offset)) continue;
    if (contains(offset) && !is_open) ranges.emplace_back(offset, 0);
    is_open = contains(offset);
    if (is_open) ranges.back().second = offset + kSlotBytes;
  }
  return ranges;
}

AnswerStore::AnswerStore(Journal& journal) : journal_(journal) { load(); }

void AnswerStore::load() {
  history_ = {};
  all_ = {};
  last_offset_ = 0;
  buckets_.assign(kAnswerBuckets, {});
  damaged_records_ = journal_.replay([this](std::string_view record, uint64_t offset) {
    const std::optional<AnswerFields> fields = split_answer_record(record);
    if (fields) index(fields->question, offset);
    return fields || history_.take(record, offset);
  });
}

void AnswerStore::index(Digest question, uint64_t offset) {
  if (offset > kOffsetMask) fail("{} has reached the limit of 1 TiB", journal_.path().string());
  {
    const std::scoped_lock lock(mutex_of(question));
    std::vector<uint64_t>& bucket = buckets_[question.high % kAnswerBuckets];
    if (bucket.size() == bucket.capacity())
      bucket.reserve(bucket.size() + bucket.size() / 8 + 3);  // Doubling would waste too much.
    bucket.push_back((question.low & ~kOffsetMask) | offset);
  }
  const std::unique_lock lock = brief_lock(mutex_);
  all_.insert(offset);
  last_offset_ = std::max(last_offset_, offset);
}

bool AnswerStore::has_answers_after(uint64_t offset) const {
  const std::scoped_lock lock(mutex_);
  return last_offset_ > offset;
}

std::optional<StoredAnswer> AnswerStore::find(const AnswerKey& key, const Lookup& lookup) const {
  std::vector<uint64_t> offsets;
  {
    const std::scoped_lock lock(mutex_of(key.question));
    for (const uint64_t entry : buckets_[key.question.high % kAnswerBuckets]) {
      if ((entry ^ key.question.low) <= kOffsetMask) offsets.push_back(entry & kOffsetMask);
    }
  }
  std::ranges::sort(offsets);
  std::optional<StoredAnswer> failure;
  std::optional<StoredAnswer> stale;
  for (const uint64_t offset : offsets) {
    if (offset < lookup.floor || offset >= lookup.ceiling) continue;
    const auto holds_it = [offset](OffsetRange range) { return offset >= range.first && offset < range.second; };
    if (lookup.within != nullptr && std::ranges::none_of(*lookup.within, holds_it)) continue;
    const std::string record = journal_.read(offset);
    const std::optional<AnswerFields> fields = split_answer_record(record);
    if (!fields || fields->question != key.question) continue;
    StoredAnswer stored{decode_answer(fields->json), offset};
    if (stored.answer.error && offset < lookup.errors_floor) continue;
    if (fits_key(*fields, stored.answer, key)) {
      if (!stored.answer.error) return stored;
      failure = std::move(stored);
    } else if (lookup.takes_stale &&
               (stored.answer.error || (was_cut_off(stored.answer) && std::abs(fields->limit) < std::abs(key.limit)))) {
      stale = std::move(stored);
    }
  }
  return failure ? failure : stale;
}

uint64_t AnswerStore::add(const AnswerKey& key, const Answer& answer) {
  const uint64_t offset = journal_.append(answer_record(key, answer));
  index(key.question, offset);
  return offset;
}

Answer AnswerStore::read(uint64_t offset) const {
  const std::string record = journal_.read(offset);
  return decode_answer(split_answer_record(record).value().json);
}

void AnswerStore::note(std::string_view record) { MILLRACE_CHECK(history_.take(record, journal_.append(record))); }

int64_t AnswerStore::count_missing(const std::vector<OffsetRange>& ranges, const AnswerSet& answers) const {
  int64_t count = 0;
  for (const auto& [first, end] : ranges) {
    for (uint64_t offset = first; offset < std::min(end, last_offset_ + 1); offset += AnswerSet::kSlotBytes) {
      count += all_.contains(offset) && !answers.contains(offset) ? 1 : 0;
    }
  }
  return count;
}

int64_t AnswerStore::keep_only(const AnswerSet& used, const AnswerSet& held, std::span<const std::string> keys) {
  int64_t deleted = 0;
  journal_.rewrite([&](const Journal::Add& add) {
    add(job_record(history_.job.value()));
    AnswerSet still_held;
    AnswerSet kept;
    journal_.replay([&](std::string_view record, uint64_t offset) {
      if (!split_answer_record(record)) return true;
      deleted += used.contains(offset) ? 0 : 1;
      if (!used.contains(offset)) return true;
      const uint64_t place = add(record);
      kept.insert(place);
      if (held.contains(offset)) still_held.insert(place);
      return true;
    });
    const uint64_t end = add(spent_record(history_.seconds_spent));
    for (const std::string& key : keys) {
      const CascadeRecord* last = history_.cascade(key, history_.floor, UINT64_MAX);
      if (last == nullptr) continue;
      CascadeRecord cascade = *last;
      cascade.verdicts = {{0, end}};
      cascade.begun_at.reset();
      add(cascade_record(cascade, /*with_head=*/true));
    }
    add(output_record(history_.outputs.back().facts, still_held.ranges_within(kept)));
    add(kDeliveredRecord);
  });
  load();
  return deleted;
}

std::string answer_record(const AnswerKey& key, const Answer& answer) {
  return fmt::format("answer {} {} {} ", key.question.hex(), key.limit, key.overflow) + encode_answer(answer);
}

}  // namespace millrace
