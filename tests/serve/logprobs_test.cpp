// The bytes in a chat choice's `logprobs` must join to its text, whatever becomes of the first space.
#include "openai/logprobs.h"

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "base/json.h"
#include "support/folder_files.h"
#include "support/support.h"
#include "text/text_model.h"

namespace millrace {
namespace {

enum : Token { kLoneSpace, kSpacedWord };

constexpr std::string_view kByteLevelTokenizer = R"({
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "model": {"vocab": {"Ġ": 0, "Ġa": 1}, "merges": []}})";

constexpr std::string_view kMetaspaceTokenizer = R"({
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
    "decoder": {"type": "Metaspace", "replacement": "▁"},
    "model": {"vocab": {"▁": 0, "▁a": 1}, "merges": []}})";

// For a reply's first event, which has these tokens and has given out this text.
std::string joined_bytes(std::string_view tokenizer, const std::vector<Token>& tokens, const std::string& text,
                         bool continues_text = false) {
  const testing::TempDir folder;
  folder.write("tokenizer.json", tokenizer);
  const ResponseFormat format{.text = std::make_shared<TextModel>(testing::files_in(folder.path())),
                              .continues_text = continues_text};
  Event event;
  event.text = text;
  for (const Token token : tokens) event.logprobs.emplace_back().chosen.token = token;

  const Json logprobs = chat_logprobs(format, event, true);
  std::string bytes;
  for (const Json& entry : logprobs["content"]) {
    for (const Json& byte : entry["bytes"]) bytes += static_cast<char>(byte.get<int>());
  }
  return bytes;
}

TEST(ChatLogprobs, KeepTheSpaceOfTextThatIsHeldBack) {
  EXPECT_EQ(joined_bytes(kByteLevelTokenizer, {kSpacedWord}, " "), " a");
  EXPECT_EQ(joined_bytes(kMetaspaceTokenizer, {kSpacedWord}, " ", true), " a");
}

TEST(ChatLogprobs, LoseTheOneSpaceThatDecodingTakesOff) {
  EXPECT_EQ(joined_bytes(kMetaspaceTokenizer, {kSpacedWord, kSpacedWord}, "a a"), "a a");
  EXPECT_EQ(joined_bytes(kMetaspaceTokenizer, {kLoneSpace, kSpacedWord}, " a"), " a");
}

}  // namespace
}  // namespace millrace
