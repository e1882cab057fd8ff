// Drives grammars for test_grammar.py. Usage: grammar_probe TOKENIZER_FOLDER
// Each line in has a constraint and "walks", "favour" and "documents", or a schema and values to "validate".
// Each line out is {"error"}, {"walks", "failed_walks", "documents"} or {"valid"}.
// It aborts if a mask, a matcher and the forced tokens contradict each other.
#include <bit>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "base/json.h"
#include "grammar/grammar.h"
#include "support/folder_files.h"
#include "text/detokenizer.h"
#include "text/text_model.h"

namespace millrace {
namespace {

bool is_set(std::span<const uint32_t> mask, Token token) { return (mask[token / 32] >> token % 32 & 1) != 0; }

bool passes(const auto& check) {
  try {
    check();
    return true;
  } catch (const Error& error) {
    MILLRACE_CHECK(error.code() == kSchemaViolation);
    return false;
  }
}

class Walker {
 public:
  Walker(const TextModel& text, const std::string& favoured) : text_(text) {
    for (Token token = 0; token < size_; ++token) {
      const std::string_view bytes = text.tokenizer().bytes(token);
      if (bytes.find_first_of(favoured) != std::string_view::npos) favoured_.push_back(token);
      if (bytes.find_first_of("\"]}") != std::string_view::npos) closers_.push_back(token);
    }
  }

  // A random document. Half of them take the forced tokens.
  Json walk(const std::shared_ptr<const Grammar>& grammar) {
    GrammarMatcher matcher(grammar);
    const bool takes_forced = draw(2) == 0;
    std::vector<Token> tokens;
    while (!matcher.is_complete()) {
      const std::span<const uint32_t> mask = matcher.mask(size_);
      for (int i = 0; i < 8; ++i) {
        if (const Token token = draw(size_); !is_set(mask, token)) MILLRACE_CHECK(!matcher.accept(token));
      }
      const std::span<const Token> forced = matcher.forced_tokens();
      MILLRACE_CHECK(forced.empty() || is_set(mask, forced[0]));
      const Token drawn = pick(mask, tokens.size());
      for (const Token token : takes_forced && !forced.empty() ? forced : std::span(&drawn, 1)) {
        MILLRACE_CHECK(matcher.accept(token));
        tokens.push_back(token);
      }
    }
    return detokenize(text_.tokenizer(), tokens);
  }

 private:
  int draw(size_t count) { return static_cast<int>(random_bits(1, counter_++) % count); }

  // The longer a document gets, the more it leans towards closing.
  Token pick(std::span<const uint32_t> mask, size_t length) {
    const std::vector<Token>& preferred = static_cast<size_t>(draw(100)) < length + 10 ? closers_ : favoured_;
    for (int i = 0; i < 20 && !preferred.empty(); ++i) {
      if (const Token token = preferred[draw(preferred.size())]; is_set(mask, token)) return token;
    }
    int allowed = 0;
    for (const uint32_t word : mask) allowed += std::popcount(word);
    MILLRACE_CHECK(allowed > 0);
    int skipped = draw(allowed);
    Token token = 0;
    for (; std::popcount(mask[token / 32]) <= skipped; token += 32) skipped -= std::popcount(mask[token / 32]);
    while (!is_set(mask, token) || skipped-- > 0) ++token;
    return token;
  }

  const TextModel& text_;
  int size_ = text_.tokenizer().size();
  std::vector<Token> favoured_;
  std::vector<Token> closers_;
  uint64_t counter_ = 0;
};

// Null if the document is refused; otherwise the texts that were forced on the way.
Json follow(const std::shared_ptr<const Grammar>& grammar, const TextModel& text, const std::string& document) {
  const Tokenizer& tokenizer = text.tokenizer();
  std::vector<Token> tokens = tokenizer.encode(document);
  tokens.push_back(text.stop_tokens()[0]);
  GrammarMatcher matcher(grammar);
  Json forced = Json::array();
  for (const Token token : tokens) {
    if (!matcher.forced_tokens().empty()) {
      forced.push_back(detokenize(tokenizer, matcher.forced_tokens(), {.continues_text = true}));
    }
    const bool allowed = is_set(matcher.mask(tokenizer.size() + 5000), token);
    MILLRACE_CHECK(matcher.accept(token) == allowed);
    if (!allowed) return nullptr;
  }
  return passes([&] { grammar->require_valid(document); }) ? forced : Json();
}

Json answer(const Json& request, const std::shared_ptr<const TextModel>& text) {
  try {
    const Constraint constraint{
        request.contains("regex")    ? Constraint::Kind::regex
        : request.contains("marker") ? Constraint::Kind::calls
                                     : Constraint::Kind::schema,
        request.contains("regex") ? request["regex"].get<std::string>()
                                  : dump_json(request.value("schema", Json{{"type", "object"}})),
        request.value("marker", ""), request.value("unmarked", false), request.value("reasoning_end", "")};
    if (request.contains("validate")) {
      const SchemaCheck check(request["schema"]);
      Json verdicts = Json::array();
      for (const Json& document : request["validate"])
        verdicts.push_back(passes([&] { check.require_valid(dump_json(document)); }));
      return {{"valid", verdicts}};
    }
    const auto grammar = std::make_shared<const Grammar>(constraint, text);
    Walker walker(*text, request.value("favour", ""));
    Json result = {{"walks", Json::array()}, {"documents", Json::array()}};
    result["failed_walks"] = Json::array();
    for (int i = 0; i < request.value("walks", 0); ++i) {
      const std::string walk = walker.walk(grammar);
      result[passes([&] { grammar->require_valid(walk); }) ? "walks" : "failed_walks"].push_back(walk);
    }
    for (const Json& document : request.value("documents", Json::array())) {
      result["documents"].push_back(follow(grammar, *text, document));
    }
    return result;
  } catch (const Error& error) {
    MILLRACE_CHECK(error.kind() == ErrorKind::invalid_request);
    return {{"error", error.what()}};
  }
}

void serve_lines(const std::filesystem::path& folder) {
  const auto text = std::make_shared<const TextModel>(testing::files_in(folder));
  for (std::string line; std::getline(std::cin, line);) {
    std::puts(dump_json(answer(parse_json(line, "a line"), text)).c_str());
  }
}

}  // namespace
}  // namespace millrace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): that fails the test, as it should.
  MILLRACE_CHECK(argc == 2);
  millrace::serve_lines(argv[1]);
}
