#include "grammar/grammar.h"

#include "base/error.h"

namespace millrace {

struct Grammar::State {};
struct GrammarMatcher::State {};

std::shared_ptr<const Grammar> Grammar::from_schema(const Json&, std::shared_ptr<const TextModel>) {
  fail_request("response_format", "this build cannot hold output to a JSON Schema");
}
std::shared_ptr<const Grammar> Grammar::any_object(std::shared_ptr<const TextModel>) {
  fail_request("response_format", "this build cannot hold output to JSON");
}
Grammar::~Grammar() = default;
GrammarMatcher::GrammarMatcher(std::shared_ptr<const Grammar>) {}
GrammarMatcher::GrammarMatcher(GrammarMatcher&&) noexcept = default;
GrammarMatcher& GrammarMatcher::operator=(GrammarMatcher&&) noexcept = default;
GrammarMatcher::~GrammarMatcher() = default;
std::span<const uint32_t> GrammarMatcher::mask(int) { return {}; }
bool GrammarMatcher::accept(Token) { return false; }
bool GrammarMatcher::is_complete() const { return false; }
std::span<const Token> GrammarMatcher::forced_tokens() { return {}; }

}  // namespace millrace
