// One core's CPU time for loading a tokenizer, encoding, rendering chats and following a schema, as a JSON object.
// Usage: text_speed MODEL_FOLDER TEXT_FILE
#include <cstdio>
#include <ctime>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/json.h"
#include "formats/checkpoint.h"
#include "grammar/grammar.h"
#include "text/text_model.h"

namespace millrace {
namespace {

constexpr int kRows = 2000;
constexpr size_t kRowWords = 12;
constexpr const char* kSchema = R"({"type": "object", "properties": {
    "title": {"type": "string", "maxLength": 200}, "summary": {"type": "string"},
    "team": {"enum": ["billing", "sales", "support"]}, "amount": {"type": "number", "minimum": 0},
    "due": {"type": "string", "format": "date"}, "tags": {"type": "array", "items": {"type": "string"}, "maxItems": 8}},
    "required": ["title", "summary", "team", "amount", "due", "tags"]})";

template <typename Work>
double cpu_seconds(Work work) {
  const std::clock_t start = std::clock();
  work();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

// Some words of the text for each row.
std::vector<std::string> make_rows(std::string_view text) {
  std::vector<std::string> rows(kRows);
  size_t position = 0;
  for (std::string& row : rows) {
    for (size_t words = 0; words < kRowWords; words += row.back() == ' ' ? 1 : 0) {
      const char byte = text[position++ % text.size()];
      row += byte >= ' ' && byte != '"' && byte != '\\' ? byte : ' ';
    }
  }
  return rows;
}

// As the engine does: for each row in turn, a mask, a token, and the forced text after it.
double microseconds_a_token(const std::shared_ptr<const Grammar>& grammar, const Tokenizer& tokenizer,
                            const std::vector<std::string>& rows) {
  std::vector<std::vector<Token>> documents;
  std::vector<GrammarMatcher> matchers;
  for (const std::string& row : rows) {
    documents.push_back(tokenizer.encode(R"({"title": ")" + row + R"(", "summary": ")" + row +
                                         R"(", "team": "sales", "amount": )" + std::to_string(documents.size()) +
                                         R"(.5, "due": "2030-01-31", "tags": ["one", "two"]})"));
    matchers.emplace_back(grammar);
  }
  size_t tokens = 0;
  const double seconds = cpu_seconds([&] {
    for (size_t step = 0, before = 1; std::exchange(before, tokens) != tokens; ++step) {
      for (size_t row = 0; row < rows.size(); ++row) {
        if (step >= documents[row].size()) continue;
        matchers[row].mask(tokenizer.size());
        MILLRACE_CHECK(matchers[row].accept(documents[row][step]));
        matchers[row].forced_tokens();
        ++tokens;
      }
    }
  });
  return 1e6 * seconds / static_cast<double>(tokens);
}

Json measure(const Checkpoint& checkpoint, std::string_view text) {
  Json result;
  std::shared_ptr<const TextModel> model;
  result["load_seconds"] = cpu_seconds(
      [&] { model = std::make_shared<TextModel>([&](const std::string& name) { return checkpoint.file(name); }); });
  double tokens = 0;
  const double seconds = cpu_seconds([&] { tokens = static_cast<double>(model->tokenizer().encode(text).size()); });
  result["tokens_per_s"] = tokens / seconds;

  const std::vector<std::string> rows = make_rows(text);
  Json messages = {{{"role", "system"}, {"content", "Answer briefly."}}, {{"role", "user"}, {"content", ""}}};
  result["chats_per_s"] = kRows / cpu_seconds([&] {
                            for (const std::string& row : rows) {
                              messages[1]["content"] = row;
                              model->encode_chat(messages);
                            }
                          });

  std::shared_ptr<const Grammar> grammar;
  result["schema_seconds"] = cpu_seconds(
      [&] { grammar = std::make_shared<const Grammar>(Constraint{.source = std::string(kSchema)}, model); });
  result["first_rows_us_a_token"] = microseconds_a_token(grammar, model->tokenizer(), rows);
  result["later_rows_us_a_token"] = microseconds_a_token(grammar, model->tokenizer(), rows);
  return result;
}

}  // namespace
}  // namespace millrace

int main(int argc, char** argv) try {
  if (argc != 3) millrace::fail("usage: text_speed MODEL_FOLDER TEXT_FILE");
  const auto result = millrace::measure(*millrace::open_checkpoint(argv[1]), millrace::map_file(argv[2]).text());
  std::puts(millrace::dump_json(result).c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
