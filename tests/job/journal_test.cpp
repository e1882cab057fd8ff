#include "job/journal.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "base/bytes.h"
#include "support/support.h"

namespace millrace {
namespace {

JobRecord sample_job() { return {R"({"model":"m"})", 4, {17, 18, "name"}}; }

// Rows 2, 0 and 3 in that order; row 1 is the twin of row 0.
std::string sample_journal(const testing::TempDir& folder) {
  const std::filesystem::path path = folder.path() / "sample";
  Journal journal(path, Journal::Access::write);
  journal.restart(sample_job());
  journal.add_row(2, {Outcome::failed, false, R"({"error":"two"})"}, {});
  journal.add_row(0, {Outcome::length, true, R"({"output":"a b"})"}, std::vector<RowNumber>{1});
  journal.add_row(3, {Outcome::stop, false, "{}"}, {});
  return std::string(map_file(path).text());
}

std::string outcomes_of(const Journal& journal) {
  std::string letters;
  for (RowNumber row = 0; row < 4; ++row) letters += outcome_name(journal.outcome(row)).front();
  return letters;
}

TEST(Journal, KeepsResultsAndTheLatestWins) {
  const testing::TempDir folder;
  const auto path = folder.write("j", sample_journal(folder));
  {
    Journal journal(path, Journal::Access::write);
    EXPECT_EQ(journal.job()->stamp.template_time, 18);
    EXPECT_EQ(outcomes_of(journal), "llfs");
    journal.resume(sample_job());
    journal.add_row(2, {Outcome::stop, false, R"("again")"}, {});
    journal.add_seconds_spent(2.5);
    EXPECT_EQ(journal.read(2).json, R"("again")");
  }
  const Journal journal(path, Journal::Access::read);
  EXPECT_EQ(outcomes_of(journal), "llss");
  EXPECT_EQ(journal.read(1).json, R"({"output":"a b"})");
  EXPECT_TRUE(journal.read(1).truncated);
  EXPECT_EQ(journal.seconds_spent(), 2.5);
}

TEST(Journal, ACutAtAnyByteLosesOnlyWhatFollows) {
  const testing::TempDir folder;
  const std::string whole = sample_journal(folder);
  const char* const after_lines[] = {"pppp", "pppp", "pppp", "ppfp", "lpfp", "llfp", "llfs"};
  size_t lines = 0;
  for (size_t size = 0; size <= whole.size(); ++size) {
    if (size > 0 && whole[size - 1] == '\n') ++lines;
    const Journal journal(folder.write("j", whole.substr(0, size)), Journal::Access::read);
    ASSERT_EQ(journal.defect(), "") << size;
    ASSERT_EQ(outcomes_of(journal), after_lines[lines]) << size;
  }
}

TEST(Journal, GoesOnAfterATornRecord) {
  const testing::TempDir folder;
  const std::string whole = sample_journal(folder);
  const auto path = folder.write("j", whole.substr(0, whole.size() - 5) + std::string(100, '\0'));
  {
    Journal journal(path, Journal::Access::write);
    journal.resume(sample_job());
    journal.add_row(3, {Outcome::stop, false, "{}"}, {});
  }
  EXPECT_EQ(map_file(path).text(), whole);
}

TEST(Journal, AFlippedBitNeverYieldsAWrongResult) {
  const testing::TempDir folder;
  const std::string whole = sample_journal(folder);
  const Journal sound(folder.write("sound", whole), Journal::Access::read);
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] ^= 1;
    const Journal journal(folder.write("j", damaged), Journal::Access::read);
    ASSERT_NE(outcomes_of(journal), outcomes_of(sound)) << at;
    ASSERT_TRUE(journal.job() || !journal.defect().empty()) << at;
    for (RowNumber row = 0; row < 4; ++row) {
      if (journal.outcome(row) == Outcome::pending) continue;
      ASSERT_EQ(journal.read(row).json, sound.read(row).json) << at;
    }
  }
}

TEST(Journal, RefusesOtherFormatsAndASecondRun) {
  const testing::TempDir folder;
  EXPECT_EQ(Journal(folder.write("notes", "Dear diary\n"), Journal::Access::write).defect(), "is not a journal");
  const auto path = folder.write("j", "millrace-journal 12\n");
  const Journal journal(path, Journal::Access::write);
  EXPECT_EQ(journal.defect(), "has the format of another version of Millrace");
  EXPECT_TRUE(testing::fails_with([&] { const Journal second(path, Journal::Access::write); }, "another run"));
}

}  // namespace
}  // namespace millrace
