#include "grammar/grammar.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <utility>

#include "base/arithmetic.h"
#include "base/json_text.h"
#include "base/log.h"
#include "base/names.h"
#include "grammar/masks.h"
#include "grammar/regex.h"
#include "grammar/used_keys.h"
#include "grammar/validator.h"

namespace millrace {
namespace {

using Kind = Constraint::Kind;

constexpr size_t kMostNamedFormats = 100;
constexpr uint32_t kCharactersNearLimit = 16;

void name_unknown_formats(const grammar::Schema& schema) {
  static std::mutex mutex;
  static std::set<std::string> named;
  const std::scoped_lock lock(mutex);
  for (const std::string& format : schema.unknown_formats()) {
    const std::string name = json_string(format.substr(0, 64));
    if (named.size() < kMostNamedFormats && named.insert(name).second)
      log_info("note: the format {} is not known, and allows any string.", name);
  }
}

void require_meets(const grammar::Schema& schema, const Json& part, std::string_view document) {
  try {
    if (const auto violation = find_violation(schema, part, parse_json(document, "it"))) fail("{}", *violation);
  } catch (const Error& error) {
    throw Error(std::string("the answer does not meet the schema: ") + error.what(), ErrorKind::invalid_request,
                "response_format", kSchemaViolation);
  }
}

grammar::Rules compile_regex(const std::string& source) {
  using grammar::Regex;
  grammar::Effort effort;
  grammar::Rules rules{.rules = {{0}}};
  try {
    const Regex whole{Regex::sequence, {{Regex::text_start}, grammar::parse_regex(source), {Regex::text_end}}};
    grammar::StringShape text{.pattern = grammar::compile_regexes({whole}, effort), .is_bare = true};
    text.pattern->measure(0, effort);
    rules.shapes = {std::move(text)};
    rules.measure_nesting(effort);
    if (rules.rule_nesting[0] == grammar::kUnbounded) fail("no text can match it");
  } catch (const Error& error) {
    fail_request("regex", "the regular expression cannot be enforced: {}", error.what());
  }
  return rules;
}

}  // namespace

struct CompiledConstraint {
  explicit CompiledConstraint(const Constraint& constraint) {
    constraint.kind == Kind::regex ? static_cast<void>(rules = compile_regex(constraint.source))
                                   : compile_json(constraint);
    rules.reasoning_end = constraint.reasoning_end;
  }

  void compile_json(const Constraint& constraint) {
    Json root = parse_json(constraint.source, "the schema", ErrorKind::invalid_request);
    std::vector<std::string> entries = {""};
    const bool has_answer = constraint.kind == Kind::schema || root["$defs"].contains("answer");
    if (constraint.kind == Kind::calls) entries = {has_answer ? "/$defs/answer" : "/$defs/call", "/$defs/call"};
    rules = compile_schema(schema.emplace(std::move(root), entries), entries.size());
    if (constraint.kind == Kind::calls)
      rules.calls = {constraint.marker, has_answer ? 1U : 0U, constraint.may_start_unmarked};
    name_unknown_formats(*schema);
  }

  std::optional<grammar::Schema> schema;
  grammar::Rules rules;
};

void check_constraint(const Constraint& constraint) { const CompiledConstraint compiled(constraint); }

struct SchemaCheck::State {
  explicit State(const Json& root) : schema(root) {}

  grammar::Schema schema;
};

SchemaCheck::SchemaCheck(const Json& schema) : state_(std::make_shared<const State>(schema)) {}

void SchemaCheck::require_valid(std::string_view document) const {
  require_meets(state_->schema, state_->schema.root(), document);
}

struct Grammar::State : CompiledConstraint {
  State(const Constraint& constraint, std::shared_ptr<const TextModel> model)
      : CompiledConstraint(constraint), kind(constraint.kind), text(std::move(model)), masks(rules, *text) {
    for (Token token = 0; rules.has_free_names && token < text->tokenizer().size(); ++token) {
      const std::string_view bytes = text->tokenizer().bytes(token);
      const size_t start = bytes.find(", \"");
      if (start != bytes.npos && bytes.find('"', start + 3) != bytes.npos) whole_key_tokens.push_back(token);
    }
  }

  Kind kind;
  std::shared_ptr<const TextModel> text;
  grammar::MaskCache masks;
  std::vector<Token> whole_key_tokens;  // They can hold all of a later key, with its comma. There are few.
};

Grammar::Grammar(const Constraint& constraint, std::shared_ptr<const TextModel> text) {
  if (!text) fail_request("response_format", "output can be held to a shape only for a model with a tokenizer");
  state_ = std::make_unique<State>(constraint, std::move(text));
}

Grammar::~Grammar() = default;

Kind Grammar::kind() const { return state_->kind; }

bool Grammar::needs_check() const { return !state_->rules.is_exact || state_->rules.has_free_names; }

void Grammar::require_valid(std::string_view reply) const {
  if (!needs_check()) return;
  const grammar::Schema& schema = *state_->schema;
  const std::optional<grammar::CallMarks>& calls = state_->rules.calls;
  const std::string& mark = state_->rules.reasoning_end;
  reply.remove_prefix(std::min(reply.find(mark), reply.size()));
  reply.remove_prefix(std::min(mark.size(), reply.size()));
  const auto check_first = [&](const Json& part) {
    reply = trim_spaces(reply);
    const size_t end = std::min(skip_json_value(reply, 0), reply.size());
    // Masks that are exact can err only by a key that comes twice, which parsing finds.
    const Json anything = true;
    require_meets(schema, state_->rules.is_exact ? anything : part, reply.substr(0, end));
    reply.remove_prefix(end);
  };
  const bool starts_marked = calls && trim_spaces(reply).starts_with(calls->marker);
  if (!calls ||
      (!starts_marked && (calls->rule != 0 || (calls->may_start_unmarked && trim_spaces(reply).starts_with('{')))))
    check_first(schema.entry(0));
  while (calls && reply.find(calls->marker) != reply.npos) {
    reply.remove_prefix(reply.find(calls->marker) + calls->marker.size());
    check_first(schema.entry(1));
  }
}

struct GrammarMatcher::State {
  const std::shared_ptr<const grammar::NextTokens>& look_ahead() {
    if (!next) {
      scratch = position;
      next = shared->masks.find(scratch);
    }
    return next;
  }

  // The tokens that would repeat a key. None if that would leave no way on: the check at the end then finds it.
  const std::vector<Token>& repeating_tokens() {
    if (repeating) return *repeating;
    std::vector<Token>& tokens = repeating.emplace();
    for (const Token token : shared->whole_key_tokens) {
      if (!grammar::is_outside_document(position) &&
          !grammar::UsedKeys(keys).read(shared->text->tokenizer().bytes(token)))
        tokens.push_back(token);
    }
    for (const std::string& rest : keys.repeats())
      shared->text->tokenizer().trie().add_tokens_starting_with(rest, tokens);
    if (tokens.empty()) return tokens;
    std::vector<uint32_t> left = look_ahead()->mask;
    for (const uint32_t token : tokens) left[token / 32] &= ~(1U << token % 32);
    if (std::ranges::none_of(left, std::identity())) tokens.clear();
    return tokens;
  }

  // Leaves the position after `bytes` in `moved`, and returns whether there is one.
  bool try_bytes(std::string_view bytes, bool notes_keys = false) {
    for (const char byte : bytes) {
      const bool was_outside = grammar::is_outside_document(moved);
      grammar::advance(shared->rules, moved, static_cast<uint8_t>(byte), scratch);
      std::swap(moved, scratch);
      if (notes_keys && !(was_outside && grammar::is_outside_document(moved))) keys.read({&byte, 1});
    }
    return !moved.empty();
  }

  std::shared_ptr<const Grammar> owner;
  Grammar::State* shared = nullptr;
  grammar::Position position;
  grammar::Position moved;
  grammar::Position scratch;
  grammar::UsedKeys keys;

  // For `position`, once they have been asked for.
  std::shared_ptr<const grammar::NextTokens> next;
  std::optional<std::vector<Token>> repeating;

  // These keep alive what `mask` and `forced_tokens` last returned.
  std::shared_ptr<const grammar::NextTokens> lent_mask;
  std::shared_ptr<const grammar::NextTokens> lent_forced;
  std::vector<uint32_t> own_mask;
};

GrammarMatcher::GrammarMatcher(std::shared_ptr<const Grammar> grammar, bool continues_text)
    : state_(std::make_unique<State>()) {
  Grammar::State& shared = *(state_->shared = grammar->state_.get());
  state_->owner = std::move(grammar);
  // A SentencePiece model begins each reply with a space, which decoding takes off. Before JSON it does no harm.
  const bool begins_with_space =
      shared.text->tokenizer().strips_leading_space() && !(continues_text && shared.kind == Kind::regex);
  state_->position = grammar::start_position(shared.rules, begins_with_space);
}

GrammarMatcher::GrammarMatcher(GrammarMatcher&& other) noexcept = default;
GrammarMatcher& GrammarMatcher::operator=(GrammarMatcher&& other) noexcept = default;
GrammarMatcher::~GrammarMatcher() = default;

std::span<const uint32_t> GrammarMatcher::mask(int vocab_size) {
  state_->lent_mask = state_->look_ahead();
  const std::vector<uint32_t>& mask = state_->lent_mask->mask;
  const std::vector<Token>& repeating = state_->repeating_tokens();
  const size_t words = ceil_div(vocab_size, 32);
  if (words <= mask.size() && repeating.empty()) return std::span(mask).first(words);
  state_->own_mask = mask;
  for (const uint32_t token : repeating) state_->own_mask[token / 32] &= ~(1U << token % 32);
  state_->own_mask.resize(words);
  return state_->own_mask;
}

bool GrammarMatcher::accept(Token token) {
  State& state = *state_;
  const grammar::Rules& rules = state.shared->rules;
  const TextModel& text = *state.shared->text;
  const std::string_view bytes = text.tokenizer().bytes(token);
  state.moved = state.position;
  if (std::ranges::count(text.stop_tokens(), token) > 0) {
    if (!grammar::can_end(rules, state.position)) return false;
    state.moved = grammar::end_position();
  } else {
    if (bytes.empty() ||
        (text.tokenizer().is_special(token) && !grammar::takes_control_token(rules, state.position, bytes)))
      return false;
    if (std::ranges::count(state.repeating_tokens(), token) > 0 || !state.try_bytes(bytes)) return false;
    if (rules.has_free_names) {
      state.moved = state.position;
      state.try_bytes(bytes, /*notes_keys=*/true);
    }
  }
  if (!grammar::are_same(state.moved, state.position)) state.next.reset();
  state.repeating.reset();
  std::swap(state.position, state.moved);
  return true;
}

bool GrammarMatcher::is_complete() const {
  return state_->position.size() == 1 && state_->position[0].phase == grammar::Phase::after;
}

std::span<const Token> GrammarMatcher::forced_tokens() {
  if (is_near_length_limit()) return {};  // Only the model can say whether it would have gone on.
  state_->lent_forced = state_->look_ahead();
  const std::vector<Token>& forced = state_->lent_forced->forced;
  if (forced.empty() || state_->keys.is_empty()) return forced;
  grammar::UsedKeys keys = state_->keys;
  const Tokenizer& tokenizer = state_->shared->text->tokenizer();
  return std::ranges::all_of(forced, [&](Token token) { return keys.read(tokenizer.bytes(token)); })
             ? std::span(forced)
             : std::span<const Token>();
}

bool GrammarMatcher::is_near_length_limit() const {
  return grammar::is_near_string_limit(state_->shared->rules, state_->position, kCharactersNearLimit);
}

bool GrammarMatcher::cuts_string(Token chosen, Token wanted) const {
  const Tokenizer& tokenizer = state_->shared->text->tokenizer();
  const std::string_view more = tokenizer.bytes(wanted);
  if (tokenizer.bytes(chosen).find('"') == more.npos || more.empty() || tokenizer.is_special(wanted)) return false;
  const std::string_view inside = more.substr(0, more.find('"'));
  state_->moved = state_->position;
  if (state_->try_bytes(inside)) return false;
  state_->moved = state_->position;
  state_->moved.back().left.most = grammar::kUnbounded;
  return state_->try_bytes(inside);
}

}  // namespace millrace
