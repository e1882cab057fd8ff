#include <fcntl.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/thread_pool.h"
#include "job/store/answer_store.h"
#include "support/support.h"

namespace millrace {
namespace {

AnswerKey key_of(std::string_view question, int limit = 8, const std::string& overflow = "fail") {
  return {digest_of(question), limit, overflow};
}

Answer text_answer(const std::string& text, int tokens = 1, FinishReason finish = FinishReason::stop) {
  return {.value = text, .finish = finish, .usage = {.output_tokens = tokens}};
}

std::string found(const AnswerStore& store, const AnswerKey& key, const Lookup& lookup = {}) {
  const std::optional<StoredAnswer> stored = store.find(key, lookup);
  return !stored ? "-" : stored->answer.error ? "!" : answer_text(stored->answer);
}

// Each question's answer is its own name.
std::string sample_journal(const testing::TempDir& folder) {
  const std::filesystem::path path = folder.path() / "sample";
  Journal journal(path, Journal::Access::write);
  AnswerStore store(journal);
  store.note(job_record({R"({"model":"m"})", 4, {17, 18, "name"}}));
  for (const char* question : {"a", "b", "c"}) store.add(key_of(question), text_answer(question));
  return std::string(map_file(path).text());
}

std::string answers_in(const std::filesystem::path& path) {
  Journal journal(path, Journal::Access::read);
  if (journal.format() != kJournalFormat) return "---";
  const AnswerStore store(journal);
  return found(store, key_of("a")) + found(store, key_of("b")) + found(store, key_of("c"));
}

struct ScratchStore : ::testing::Test {
  testing::TempDir folder;
  Journal journal{folder.path() / "journal", Journal::Access::write};
  AnswerStore store{journal};
};

TEST_F(ScratchStore, AnAnswerFitsEveryLimitUnderWhichItWouldBeTheSame) {
  store.add(key_of("whole"), text_answer("w", 5));
  store.add(key_of("cut"), text_answer("c", 8, FinishReason::length));
  store.add(key_of("failed"), {.error = Error("no", ErrorKind::invalid_request)});
  store.add(key_of("short", 8, "truncate:0"), {.value = "s", .truncated = true});
  const auto all = [&](int limit, const std::string& overflow, const Lookup& lookup = {}) {
    std::string letters;
    for (const char* question : {"whole", "cut", "failed", "short"})
      letters += found(store, key_of(question, limit, overflow), lookup);
    return letters;
  };
  EXPECT_EQ(all(8, "fail"), "wc!-");
  EXPECT_EQ(all(8, "truncate:0"), "wc-s");
  EXPECT_EQ(all(5, "fail"), "w---");
  EXPECT_EQ(all(4, "fail"), "----");
  EXPECT_EQ(all(-1024, "fail"), "w---");
  EXPECT_EQ(all(30, "fail", {.takes_stale = true}), "wc!-");
  EXPECT_EQ(all(8, "fail", {.errors_floor = store.size()}), "wc--");
}

TEST_F(ScratchStore, TheOldestSuccessWinsUntilAFreshStart) {
  store.add(key_of("a"), {.error = Error("no", ErrorKind::invalid_request)});
  const uint64_t second = store.add(key_of("a"), text_answer("1"));
  store.add(key_of("a"), text_answer("2"));
  EXPECT_EQ(found(store, key_of("a")), "1");
  EXPECT_EQ(found(store, key_of("a"), {.ceiling = second}), "!");
  store.note(kFreshRecord);
  EXPECT_EQ(found(store, key_of("a"), {.floor = store.history().floor}), "-");
}

TEST_F(ScratchStore, RangesHoldExactlyTheAnswersThatTheyWereMadeOf) {
  AnswerSet chosen;
  AnswerSet others;
  int count = 0;
  for (int i = 0; i < 500; ++i) {
    const uint64_t offset = store.add(key_of(std::to_string(i)), text_answer(std::string(i % 7 * 20, 'x')));
    count += i % 11 < 6 ? 1 : 0;
    (i % 11 < 6 ? chosen : others).insert(offset);
    if (i % 5 == 0) store.note(spent_record(i));
  }
  EXPECT_EQ(store.count_missing(store.ranges_of(chosen), chosen), 0);
  EXPECT_EQ(store.count_missing(store.ranges_of(chosen), others), count);
}

TEST_F(ScratchStore, ARecordThatChangesUnderARunIsNotBelieved) {
  const uint64_t offset = store.add(key_of("a"), text_answer("right"));
  std::string bytes(map_file(journal.path()).text());
  bytes[bytes.find("right", offset)] = 'l';
  File(journal.path(), O_WRONLY).append(bytes);
  EXPECT_TRUE(testing::fails_with([&] { store.find(key_of("a"), {}); }, "was changed"));
}

TEST_F(ScratchStore, WhatThreadsAddTogetherIsFoundAtOnceAndIsAllInTheFile) {
  constexpr int kAnswers = 3000;
  const auto text_of = [](int64_t i) { return std::to_string(i) + std::string(i % 13 * 500, 'x'); };
  ThreadPool(8).parallel_for(kAnswers, [&](int64_t i, int) {
    store.add(key_of(text_of(i)), text_answer(text_of(i)));
    if (i % 3 == 0) {
      EXPECT_EQ(found(store, key_of(text_of(i))), text_of(i));
    }
  });
  Journal copy(journal.path(), Journal::Access::peek);
  const AnswerStore reopened(copy);
  EXPECT_EQ(reopened.size(), store.size());
  for (int i = 0; i < kAnswers; ++i) ASSERT_EQ(found(reopened, key_of(text_of(i))), text_of(i));
}

TEST(Journal, ACutAtAnyByteLosesOnlyWhatFollows) {
  const testing::TempDir folder;
  const std::string whole = sample_journal(folder);
  const char* const after_lines[] = {"---", "---", "---", "a--", "ab-", "abc"};
  size_t lines = 0;
  for (size_t size = 0; size <= whole.size(); ++size) {
    if (size > 0 && whole[size - 1] == '\n') ++lines;
    ASSERT_EQ(answers_in(folder.write("j", whole.substr(0, size))), after_lines[lines]) << size;
  }
}

TEST(Journal, GoesOnAfterATornRecord) {
  const testing::TempDir folder;
  const std::string whole = sample_journal(folder);
  const auto path = folder.write("j", whole.substr(0, whole.size() - 5) + std::string(100, '\0'));
  {
    Journal journal(path, Journal::Access::write);
    AnswerStore(journal).add(key_of("c"), text_answer("c"));
  }
  EXPECT_EQ(map_file(path).text(), whole);
}

TEST(Journal, AFlippedBitNeverYieldsAWrongAnswer) {
  const testing::TempDir folder;
  const std::string whole = sample_journal(folder);
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] ^= 1;
    const std::string answers = answers_in(folder.write("j", damaged));
    for (int i = 0; i < 3; ++i) ASSERT_TRUE(answers[i] == '-' || answers[i] == 'a' + i) << at;
  }
}

TEST(Journal, NamesOtherFormats) {
  const testing::TempDir folder;
  EXPECT_EQ(Journal(folder.write("notes", "Dear diary\n"), Journal::Access::write).defect(), "is not a journal");
  EXPECT_EQ(Journal(folder.write("j", "millrace-journal 21\n"), Journal::Access::write).defect(),
            "has the format of a later version of Millrace");
}

}  // namespace
}  // namespace millrace
