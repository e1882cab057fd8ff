#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "job/prefix_order.h"
#include "job/selection.h"
#include "job/stop_request.h"
#include "support/support.h"

namespace millrace {
namespace {

// Shuffles 8 questions about each of 300 documents, under one long instruction. Returns how many unbroken runs of one
// document the order has: 300 at best.
int count_document_runs(size_t exact_hashes) {
  std::vector<int> documents(300 * 8);
  for (size_t row = 0; row < documents.size(); ++row) documents[row] = static_cast<int>(row / 8);
  std::shuffle(documents.begin(), documents.end(), std::mt19937(1));
  PrefixOrder prefixes(exact_hashes);
  for (size_t row = 0; row < documents.size(); ++row) {
    const std::string document = std::to_string(documents[row]) + std::string(700, 'd');
    prefixes.add(prefix_hashes(std::string(1000, 'i') + document + std::to_string(row) + std::string(90, 'q')),
                 row % 3);
  }
  std::vector<uint32_t> order = std::move(prefixes).finish();
  int runs = 1;
  for (size_t i = 1; i < order.size(); ++i) runs += documents[order[i]] != documents[order[i - 1]] ? 1 : 0;
  std::ranges::sort(order);
  for (size_t i = 0; i < order.size(); ++i) EXPECT_EQ(order[i], i);
  return runs;
}

TEST(PrefixOrder, BringsEachDocumentTogether) { EXPECT_EQ(count_document_runs(size_t{1} << 20), 300); }

// The instruction is 15 steps long, and 8 rows are spent on learning it.
TEST(PrefixOrder, LosesLittleOnceItsTableIsFull) { EXPECT_LE(count_document_runs(0), 308); }

TEST(PrefixOrder, StartsWithTheGroupOfTheLongestRow) {
  PrefixOrder prefixes;
  const std::pair<char, int> rows[] = {{'a', 1}, {'b', 1}, {'c', 1}, {'d', 5}, {'b', 9}};
  for (const auto& [letter, urgency] : rows) prefixes.add(prefix_hashes(std::string(100, letter)), urgency);
  EXPECT_EQ(std::move(prefixes).finish(), (std::vector<uint32_t>{1, 4, 3, 0, 2}));
}

TEST(Selection, ShardsOfASampleMakeUpTheSample) {
  Selection selection{.limit = 50, .sample = 11};
  const std::vector<RowNumber> whole = SelectedRows(100, selection, 3).list();
  ASSERT_EQ(whole.size(), 11U);
  EXPECT_LT(whole.back(), 50U);
  EXPECT_NE(whole, SelectedRows(100, selection, 4).list());
  for (const int count : {2, 3, 20}) {
    std::vector<RowNumber> joined;
    for (int index = 0; index < count; ++index) {
      selection.shard = {index, count};
      for (const RowNumber row : SelectedRows(100, selection, 3).list()) joined.push_back(row);
    }
    EXPECT_EQ(joined, whole);
  }
}

TEST(StopAt, IsTheNextSuchLocalTimeEvenWhenTheClocksChange) {
  setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
  tzset();
  constexpr std::time_t kEvening = 1774731600;  // 22:00 on 28 March 2026. That night is an hour short.
  EXPECT_EQ(next_time_of_day("23:30", kEvening) - kEvening, 5400);
  EXPECT_EQ(next_time_of_day("6:30", kEvening) - kEvening, 7 * 3600 + 1800);
  EXPECT_EQ(next_time_of_day("22:00", kEvening) - kEvening, 23 * 3600);
  for (const char* text : {"24:00", "6", "6:30pm", "06:60", ""}) {
    EXPECT_TRUE(testing::fails_with([&] { next_time_of_day(text, kEvening); }, "expected a time")) << text;
  }
  unsetenv("TZ");
  tzset();
}

}  // namespace
}  // namespace millrace
