#include "base/json.h"

#include "support/support.h"

namespace millrace {
namespace {

using testing::fails_with;

TEST(Json, KeepsKeyOrder) {
  const std::string text = R"({"why":[1,-2,2.5,null,true,[]],"answer":{"a":"é"}})";
  EXPECT_EQ(dump_json(parse_json(text, "text")), text);
}

TEST(Json, BoundsNesting) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse_json(nested(kMaxJsonDepth), "text").is_array());
  EXPECT_TRUE(fails_with([&] { parse_json(nested(kMaxJsonDepth + 1), "text"); }, "128 levels"));
}

TEST(Json, RefusesWhatWouldLoseData) {
  EXPECT_TRUE(fails_with([] { parse_json(R"({"a":1,"a":2})", "text"); }, "\"a\" appears twice"));
  EXPECT_TRUE(fails_with([] { parse_json(std::string_view("1\0 2", 4), "text"); }, "NUL"));
}

TEST(Json, TellsAnEmptyTextFromAHugeNumber) {
  EXPECT_TRUE(fails_with([] { parse_json("", "text"); }, "no value"));
  EXPECT_TRUE(fails_with([] { parse_json("1e999", "text"); }, "out of range"));
}

TEST(Json, NamesCommonSlips) {
  EXPECT_TRUE(fails_with([] { parse_json(R"({"a": NaN})", "text"); }, "no NaN"));
  EXPECT_TRUE(fails_with([] { parse_json("[-Infinity]", "text"); }, "or Infinity"));
  EXPECT_TRUE(fails_with([] { parse_json("// Why\n{}", "text"); }, "no comments"));
  EXPECT_TRUE(fails_with([] { parse_json("```json\n{}\n```", "text"); }, "fence"));
  EXPECT_TRUE(fails_with([] { parse_json("[1,\n]", "text"); }, "the comma"));
}

TEST(Json, MessagesDoNotQuoteTheText) {
  const auto parse = [] { parse_json(R"({"a": "secret)", "line 3"); };
  EXPECT_TRUE(fails_with(parse, "line 3 is not valid JSON"));
  EXPECT_FALSE(fails_with(parse, "secret"));
}

TEST(Json, ReadsAFileWithAByteOrderMark) {
  const testing::TempDir folder;
  EXPECT_EQ(read_json_file(folder.write("a.json", "\xEF\xBB\xBF[7]"))[0], 7);
  EXPECT_TRUE(fails_with([&] { read_json_file(folder.path() / "absent.json"); }, "absent.json"));
}

}  // namespace
}  // namespace millrace
