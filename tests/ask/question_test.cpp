#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "ask/answer.h"
#include "ask/cuts.h"
#include "ask/question.h"
#include "base/json.h"
#include "base/utf8.h"
#include "support/support.h"

namespace millrace {
namespace {

TEST(PromptTemplate, FillsEachPlaceholderOnce) {
  PromptTemplate prompt("{{{x}}} {labels} {y z}{x}");
  prompt.fix("labels", "a, {b}");
  EXPECT_EQ(prompt.spell(), "{{{x}}} a, {{b}} {y z}{x}");
  EXPECT_EQ(prompt.names(), (std::vector<std::string>{"x", "y z", "x"}));
  EXPECT_EQ(prompt.fill(std::vector<std::string>{"{y z}", "}}", "1"}), "{{y z}} a, {b} }}1");
  for (const char* text : {"{x", "x}", "{}", "{a{b}}"}) {
    EXPECT_TRUE(testing::fails_with([&] { const PromptTemplate broken(text); }, "for braces")) << text;
  }
}

TEST(Labels, ComeAsAListAsLinesOrAsJson) {
  const std::vector<std::string> expected = {"a b", "c"};
  for (const char* text : {"a b, c", " a b \n\nc\n", R"([ "a b", "c"])"})
    EXPECT_EQ(label_names(parse_labels(text)), expected) << text;
  EXPECT_EQ(label_names(parse_labels("a, b\nc")).front(), "a, b");
  EXPECT_EQ(label_names(parse_labels("[\n 1,\n 5\n]")), (std::vector<std::string>{"1", "5"}));
  EXPECT_EQ(label_names(parse_labels("[A],[B]")), (std::vector<std::string>{"[A]", "[B]"}));
  EXPECT_TRUE(testing::fails_with([] { parse_labels("['a', 'b']"); }, "looks like a JSON array"));
  for (const char* text : {R"("a","b")", "('a', 'b')", "a,\nb"})
    EXPECT_TRUE(testing::fails_with([&] { parse_labels(text); }, "one label a line")) << text;
  EXPECT_EQ(list_labels(parse_labels(R"({"yes": "urgent", "no": null})")), "yes: urgent\nno");
  EXPECT_TRUE(testing::fails_with([] { parse_labels("a,b,a"); }, "twice"));
  EXPECT_TRUE(testing::fails_with([] { parse_labels("a"); }, "two labels"));
}

TEST(Question, CrossesBetweenProcessesUnchanged) {
  const Question question{.wanted = Wanted::label,
                          .prompt = PromptTemplate("{{ {a}"),
                          .system = "s",
                          .examples = {{"p", "r"}},
                          .overflow = Overflow::truncate,
                          .shortened = {0},
                          .labels = {{"x", "one"}, {"y"}},
                          .top_p = 0.1F};
  const Question copy = read_question_json(parse_json(dump_json(question_json(question)), "it"));
  EXPECT_EQ(question_json(copy), question_json(question));
  EXPECT_EQ(copy.messages(std::vector<std::string>{"v"}), question.messages(std::vector<std::string>{"v"}));
  EXPECT_EQ(copy.top_p, question.top_p);
}

TEST(Answer, ReadsBackAsItWasWritten) {
  const Answer answers[] = {{.value = "a\n\"é",
                             .confidence = 0.1,
                             .reasoning = "so",
                             .finish = FinishReason::length,
                             .truncated = true,
                             .usage = {3, 2, 1}},
                            {.value = JsonText{R"({"n": 1.10})"}},
                            {.value = std::vector<float>{0.1F, -1e-30F}},
                            {.value = Cuts{{5, 9}}},
                            {.error = Error("no", ErrorKind::invalid_request, "p", "c")}};
  for (const Answer& answer : answers) {
    const Answer copy = decode_answer(encode_answer(answer));
    EXPECT_EQ(encode_answer(copy), encode_answer(answer));
    EXPECT_EQ(copy.value.index(), answer.value.index());
    EXPECT_EQ(answer_text(copy), answer_text(answer));
  }
  EXPECT_EQ(std::get<std::vector<float>>(decode_answer(encode_answer(answers[2])).value),
            (std::vector<float>{0.1F, -1e-30F}));
}

TEST(Cuts, PreferParagraphsAndThenSentences) {
  const auto cuts = [](std::string_view text, size_t room) {
    return find_cuts(text, 8, [room](std::string_view part) { return part.size() <= room; });
  };
  EXPECT_EQ(cuts("One two three.\n\nFour. Five six.", 24), std::vector<uint32_t>{16});
  EXPECT_EQ(cuts("Hi.\n\nOne two three. Four five six.", 24), std::vector<uint32_t>{20});
  EXPECT_EQ(cuts("Go. Ask Dr. Who about it", 20), std::vector<uint32_t>{4});
  EXPECT_EQ(cuts("short", 5), std::vector<uint32_t>{});
}

TEST(Cuts, EveryPartFitsAndIsWholeCharacters) {
  std::mt19937 random(1);
  const char* pieces[] = {"a", "é", "。", ". ", "\n", "\n\n", " ", "B", "”"};
  for (int trial = 0; trial < 300; ++trial) {
    std::string text;
    for (size_t count = 30 + random() % 100; count > 0; --count) text += pieces[random() % std::size(pieces)];
    const size_t room = 3 + random() % 25;
    std::vector<uint32_t> ends = find_cuts(text, 4, [&](std::string_view part) { return part.size() <= room; });
    ends.push_back(text.size());
    for (size_t start = 0; const size_t end : ends) {
      ASSERT_TRUE(end > start && end - start <= room && is_valid_utf8(text.substr(start, end - start))) << text;
      start = end;
    }
  }
}

}  // namespace
}  // namespace millrace
