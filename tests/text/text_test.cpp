#include <gtest/gtest.h>

#include <map>
#include <string>
#include <thread>
#include <vector>

#include "base/arithmetic.h"
#include "base/json.h"
#include "base/utf8.h"
#include "support/folder_files.h"
#include "support/support.h"
#include "text/detokenizer.h"
#include "text/text_model.h"

namespace millrace {
namespace {

using testing::fails_with;
using Tokens = std::vector<Token>;
using Files = std::map<std::string, std::string>;

// Ids below 256 are fallback bytes.
enum : Token { kSpace = 256, kRed, kCar, kOkE, kN, kDing, kA, kSpaceA, kBos, kEos, kEndOfTurn, kVocabularySize };

Files small_files(const std::string& chat_template = "") {
  Json vocab = Json::object();
  for (int byte = 0; byte < 256; ++byte) {
    vocab[std::string("<0x") + "0123456789ABCDEF"[byte / 16] + "0123456789ABCDEF"[byte % 16] + ">"] = byte;
  }
  for (const char* piece : {"▁", "▁red", "▁car", "ok▁E", "N", "Ding", "a", "▁a"}) vocab.emplace(piece, vocab.size());
  Json tokenizer = parse_json(R"({
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
      "decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
      "added_tokens": [{"id": 264, "content": "<s>"}, {"id": 265, "content": "</s>"},
                       {"id": 266, "content": "<eot>", "special": true}],
      "model": {"merges": [["▁", "a"]], "byte_fallback": true}})",
                              "the tokenizer");
  tokenizer["model"]["vocab"] = vocab;
  const Json config = {
      {"bos_token", "<s>"}, {"eos_token", "</s>"}, {"add_bos_token", true}, {"chat_template", chat_template}};
  return {{"tokenizer.json", dump_json(tokenizer)}, {"tokenizer_config.json", dump_json(config)}};
}

FileSource source_of(const Files& files) {
  return [files](const std::string& name) -> std::optional<Bytes> {
    const auto file = files.find(name);
    if (file == files.end()) return std::nullopt;
    return Bytes(std::vector<char>(file->second.begin(), file->second.end()));
  };
}

const Tokenizer& small_tokenizer() {
  static const Tokenizer kTokenizer(source_of(small_files()));
  return kTokenizer;
}

// What each token releases, and last what the end does.
std::vector<std::string> stream(const Tokens& tokens, const DetokenizerOptions& options = {}) {
  Detokenizer detokenizer(small_tokenizer(), options);
  std::vector<std::string> chunks;
  for (const Token token : tokens) detokenizer.push(token, chunks.emplace_back());
  detokenizer.finish(chunks.emplace_back());
  return chunks;
}

using Chunks = std::vector<std::string>;

TEST(Detokenizer, TakesOffOneLeadingSpaceUnlessItContinuesAText) {
  EXPECT_EQ(stream({kBos, kSpace, kRed, kCar}), (Chunks{"", "", " red", " car", ""}));
  EXPECT_EQ(stream({kRed, kCar}), (Chunks{"red", " car", ""}));
  EXPECT_EQ(stream({kRed}, {.continues_text = true}), (Chunks{" red", ""}));
}

TEST(Detokenizer, ShowsControlTokensOnlyOnRequestAndSkipsSpareIds) {
  EXPECT_EQ(stream({kA, kEndOfTurn, kVocabularySize + 5}), (Chunks{"a", "", "", ""}));
  EXPECT_EQ(stream({kA, kEndOfTurn}, {.skip_special_tokens = false}), (Chunks{"a", "<eot>", ""}));
}

TEST(Detokenizer, HoldsBackAnUnfinishedCharacter) {
  EXPECT_EQ(stream({0xF0, 0x9F, 0xA6, 0x89}), (Chunks{"", "", "", "🦉", ""}));
  EXPECT_EQ(stream({0xF0, 0x9F}), (Chunks{"", "", "\uFFFD"}));
  EXPECT_EQ(stream({0xF0, 0x9F, kA, 0x80}), (Chunks{"", "", "\uFFFDa", "\uFFFD", ""}));
}

TEST(Detokenizer, FindsAStopStringAcrossTokens) {
  EXPECT_EQ(stream({kOkE, kN, kDing, kA}, {.stop = {"END"}}), (Chunks{"ok ", "", "", "", ""}));
  EXPECT_EQ(stream({kOkE}, {.stop = {"END"}}), (Chunks{"ok ", "E"}));
  EXPECT_EQ(stream({kOkE, kN, kA}, {.stop = {"END"}}), (Chunks{"ok ", "", "ENa", ""}));
}

TEST(Detokenizer, IgnoresAStopStringWhileItMayNotStop) {
  Detokenizer detokenizer(small_tokenizer(), {.stop = {"aa"}});
  std::string text;
  for (const Token token : {kN, kA, kA}) EXPECT_FALSE(detokenizer.push(token, text, false));
  EXPECT_TRUE(detokenizer.push(kA, text));
  EXPECT_EQ(text, "Na");
}

TEST(Detokenizer, AgreesWithASearchOfTheWholeText) {
  const Tokens alphabet = {kA, kA, kN, 0xC3, 0xA9, 0xFF};
  const std::vector<std::string> stops = {"aaNaa", "NéN", "aNaNa"};
  for (uint64_t round = 0; round < 2000; ++round) {
    Tokens tokens;
    for (uint64_t i = 0; i < 30; ++i) tokens.push_back(alphabet[random_bits(round, i) % alphabet.size()]);
    std::string expected = detokenize(small_tokenizer(), tokens);
    size_t cut = std::string::npos;
    for (const std::string& stop : stops) {
      const size_t found = expected.find(stop);
      if (found == std::string::npos) continue;
      cut = found;
      expected.resize(found + stop.size());
    }
    std::string streamed;
    for (const std::string& chunk : stream(tokens, {.stop = stops})) {
      ASSERT_TRUE(is_valid_utf8(chunk));
      streamed += chunk;
    }
    ASSERT_EQ(streamed, expected.substr(0, cut));
  }
}

constexpr const char* kTurns =
    "{% for m in messages %}<s> {{ m.content }}<eot></s>{% endfor %}"
    "{% if add_generation_prompt %}<s>{% endif %}";

TEST(TextModel, UnitesTheStopTokensOfAllFilesAndTheTemplate) {
  Files files = small_files(kTurns);
  files["config.json"] = R"({"eos_token_id": 1})";
  files["generation_config.json"] = R"({"eos_token_id": [2, 1]})";
  const TextModel model(source_of(files));
  EXPECT_EQ(model.end_of_turn(), kEndOfTurn);
  EXPECT_EQ(Tokens(model.stop_tokens().begin(), model.stop_tokens().end()), (Tokens{1, 2, kEos, kEndOfTurn}));
}

TEST(TextModel, EncodesALabelAsTheTemplateWouldAReply) {
  const TextModel model(source_of(small_files(kTurns)));
  EXPECT_EQ(model.encode_label("a"), (Tokens{kSpaceA, kEndOfTurn}));
  EXPECT_EQ(model.encode_label("<s>"), (Tokens{kSpace, '<', 's', '>', kEndOfTurn}));
}

// A template whose generation prompt ends in `ending`.
TextModel reasoner(const std::string& ending, const TextOptions& options = {}) {
  const std::string turns = "{% for m in messages %}{{ m.content.split('</think>')[-1] }}<eot>{% endfor %}";
  return TextModel(source_of(small_files(turns + "{% if add_generation_prompt %}A:" + ending + "{% endif %}")),
                   options);
}

Json said(const char* role, const char* content) { return Json::array({{{"role", role}, {"content", content}}}); }

constexpr const char* kSwitchedOff = "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}";

TEST(Thinking, ThePromptEndsWhereItIsAskedToWhateverTheTemplateDoes) {
  for (const char* ending :
       {"", "<think>\n", kSwitchedOff, "{% if thinking %}<think>\n{% else %}<think>\n{% endif %}"}) {
    const TextModel model = reasoner(ending);
    ASSERT_TRUE(model.thinking());
    const Json question = said("user", "a");
    EXPECT_EQ(model.render_chat(question, {.disable_thinking = true}), "a<eot>A:<think>\n\n</think>\n\n") << ending;
    EXPECT_EQ(model.render_chat(question, {.open_thinking = true}), "a<eot>A:<think>\n") << ending;
    EXPECT_FALSE(model.encode_chat_prompt(question, {.disable_thinking = true}).in_thinking);
    EXPECT_TRUE(model.encode_chat_prompt(question, {.open_thinking = true}).in_thinking);
  }
}

TEST(Thinking, OnlyTheReplyCanOpenABlock) {
  const TextModel model = reasoner(kSwitchedOff);
  EXPECT_FALSE(model.encode_chat_prompt(said("user", "<think>")).in_thinking);
  EXPECT_TRUE(model.encode_chat_prompt(said("assistant", "<think>a"), {.continue_final_message = true}).in_thinking);
  EXPECT_EQ(
      model.render_chat(said("assistant", "<think>a"), {.continue_final_message = true, .disable_thinking = true}),
      "<think>a\n</think>\n\n");
  EXPECT_FALSE(TextModel(source_of(small_files(kTurns))).thinking());
}

TEST(Thinking, VariablesThatAskForItWinAndAreSeen) {
  const TextModel model = reasoner("<think>\n", {.chat_template_kwargs = R"({"enable_thinking": true})"});
  const Json off = {{"enable_thinking", false}};
  EXPECT_TRUE(model.asks_for_thinking());
  EXPECT_FALSE(model.asks_for_thinking(&off));
  EXPECT_TRUE(model.encode_chat_prompt(said("user", "a"), {.disable_thinking = true}).in_thinking);
  EXPECT_FALSE(
      model.encode_chat_prompt(said("user", "a"), {.template_kwargs = &off, .disable_thinking = true}).in_thinking);
}

TEST(Thinking, ClosesABlockFromWhereverTheModelStopped) {
  const TextModel model = reasoner(kSwitchedOff);
  for (const char* written : {"<think>\na", "<think>\na\n", "<think>\na\n</think>", "<think>\na\n</think>\n"}) {
    Tokens tokens = model.tokenizer().encode(written);
    model.close_thinking(tokens);
    EXPECT_EQ(detokenize(model.tokenizer(), tokens), "<think>\na\n</think>\n\n");
  }
}

TEST(TextModel, ServesRawTextWithoutAUsableTemplate) {
  for (const char* source : {"", "{% if %}"}) {
    const TextModel model(source_of(small_files(source)));
    EXPECT_EQ(model.encode_prompt("<s>a"), (Tokens{kBos, kA}));
    EXPECT_EQ(model.encode_document("<s>"), (Tokens{kBos, kSpace, '<', 's', '>'}));
    EXPECT_TRUE(fails_with([&] { model.encode_label("a"); }, "--chat-template"));
    EXPECT_TRUE(fails_with([&] { model.encode_document("\xFF"); }, "UTF-8"));
  }
}

TEST(TextModel, ShowsTheTimeThatItIsGiven) {
  const TextModel model(source_of(small_files("{{ strftime_now('%d %b %Y %H:%M') }}")));
  const Json messages = Json::array({{{"role", "user"}, {"content", "a"}}});
  EXPECT_EQ(model.render_chat(messages, {.now = 1'000'000'000}), "09 Sep 2001 01:46");
}

TEST(TextModel, RefusesATokenizerOfAnotherModel) {
  const TextModel model(source_of(small_files()));
  model.check_fits(kVocabularySize + 500);
  EXPECT_TRUE(fails_with([&] { model.check_fits(kVocabularySize - 1); }, "ids that the model does not know"));
  EXPECT_TRUE(fails_with([&] { model.check_fits(128256); }, "lacks much"));
}

TEST(TextModel, TellsMistralsTokenizersApart) {
  const auto models = testing::test_data("models");
  if (!models) GTEST_SKIP() << "$MILLRACE_TEST_DATA/models is absent";
  const auto v3 = testing::files_in(*models / "mistral-7b-instruct-v0.3");
  TextModel(v3).check_fits(32768);
  const TextModel older([&](const std::string& name) {
    return name == "tokenizer.model" ? map_file(*models / "phi-3-mini-4k-instruct" / name) : v3(name);
  });
  EXPECT_TRUE(fails_with([&] { older.check_fits(32768); }, "[INST]"));
}

TEST(TextModel, LabelsContinueThePromptAsWholeConversationsDo) {
  const auto models = testing::test_data("models");
  if (!models) GTEST_SKIP() << "$MILLRACE_TEST_DATA/models is absent";
  for (const auto& [name, end_of_turn] :
       {std::pair("mistral-7b-instruct-v0.3", 2), {"phi-3-mini-4k-instruct", 32007}, {"smollm2-135m-instruct", 2}}) {
    const TextModel model(testing::files_in(*models / name));
    Json messages = Json::array({{{"role", "user"}, {"content", "Which team?"}}});
    Tokens joined = model.encode_chat(messages);
    for (const Token token : model.encode_label("card_arrival")) joined.push_back(token);
    messages.push_back({{"role", "assistant"}, {"content", "card_arrival"}});
    Tokens whole = model.encode_chat(messages);
    whole.resize(joined.size());
    EXPECT_EQ(joined, whole) << name;
    EXPECT_EQ(joined.back(), end_of_turn) << name;
  }
}

TEST(TextModel, GivesEveryThreadTheSameIds) {
  const TextModel model(source_of(small_files(kTurns)));
  const Json messages = Json::array({{{"role", "user"}, {"content", "a a"}}});
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 200; ++i) {
        ASSERT_EQ(model.encode_chat(messages), (Tokens{kBos, kSpaceA, kSpaceA, kEndOfTurn, kEos, kBos}));
      }
    });
  }
}

}  // namespace
}  // namespace millrace
