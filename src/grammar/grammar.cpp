#include "grammar/grammar.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/json.h"
#include "grammar/masks.h"

namespace millrace {

struct Grammar::State {
  State(grammar::Rules compiled, std::shared_ptr<const TextModel> model)
      : rules(std::move(compiled)), text(std::move(model)), masks(rules, *text) {}

  grammar::Rules rules;
  std::shared_ptr<const TextModel> text;
  grammar::MaskCache masks;
};

std::shared_ptr<const Grammar> Grammar::from_schema(const Json& schema, std::shared_ptr<const TextModel> text) {
  if (!text) fail_request("response_format", "output can be held to JSON only for a model with a tokenizer");
  return std::make_shared<Grammar>(std::make_unique<State>(grammar::compile_schema(schema), std::move(text)));
}

void Grammar::check_schema(const Json& schema) { grammar::compile_schema(schema); }

std::shared_ptr<const Grammar> Grammar::any_object(std::shared_ptr<const TextModel> text) {
  return from_schema({{"type", "object"}}, std::move(text));
}

Grammar::Grammar(std::unique_ptr<State> state) : state_(std::move(state)) {}
Grammar::~Grammar() = default;

struct GrammarMatcher::State {
  const std::shared_ptr<const grammar::NextTokens>& look_ahead() {
    if (!next) {
      scratch = position;
      next = shared->masks.find(scratch);
    }
    return next;
  }

  std::shared_ptr<const Grammar> owner;
  Grammar::State* shared = nullptr;
  grammar::Position position;
  grammar::Position moved;
  grammar::Position scratch;
  std::shared_ptr<const grammar::NextTokens> next;  // For `position`, once it has been asked for.

  // These keep alive what `mask` and `forced_tokens` last returned.
  std::shared_ptr<const grammar::NextTokens> lent_mask;
  std::shared_ptr<const grammar::NextTokens> lent_forced;
  std::vector<uint32_t> wide_mask;
};

GrammarMatcher::GrammarMatcher(std::shared_ptr<const Grammar> grammar) : state_(std::make_unique<State>()) {
  state_->shared = grammar->state_.get();
  state_->owner = std::move(grammar);
  // A SentencePiece model begins each reply with a space, which decoding takes off.
  state_->position = grammar::start_position(state_->shared->text->tokenizer().strips_leading_space());
}

GrammarMatcher::GrammarMatcher(GrammarMatcher&& other) noexcept = default;
GrammarMatcher& GrammarMatcher::operator=(GrammarMatcher&& other) noexcept = default;
GrammarMatcher::~GrammarMatcher() = default;

std::span<const uint32_t> GrammarMatcher::mask(int vocab_size) {
  state_->lent_mask = state_->look_ahead();
  const std::vector<uint32_t>& mask = state_->lent_mask->mask;
  const size_t words = ceil_div(vocab_size, 32);
  if (words <= mask.size()) return std::span(mask).first(words);
  state_->wide_mask = mask;
  state_->wide_mask.resize(words);
  return state_->wide_mask;
}

bool GrammarMatcher::accept(Token token) {
  const grammar::Rules& rules = state_->shared->rules;
  const TextModel& text = *state_->shared->text;
  grammar::Position& moved = state_->moved;
  if (std::ranges::count(text.stop_tokens(), token) > 0) {
    if (!grammar::can_end(rules, state_->position)) return false;
    moved = grammar::end_position();
  } else {
    const std::string_view bytes = text.tokenizer().bytes(token);
    if (bytes.empty() || text.tokenizer().is_special(token)) return false;
    moved = state_->position;
    for (const char byte : bytes) {
      grammar::advance(rules, moved, static_cast<uint8_t>(byte), state_->scratch);
      std::swap(moved, state_->scratch);
    }
    if (moved.empty()) return false;
  }
  if (!grammar::are_same(moved, state_->position)) state_->next.reset();
  std::swap(state_->position, moved);
  return true;
}

bool GrammarMatcher::is_complete() const {
  return state_->position.size() == 1 && state_->position[0].phase == grammar::Phase::after;
}

std::span<const Token> GrammarMatcher::forced_tokens() {
  state_->lent_forced = state_->look_ahead();
  return state_->lent_forced->forced;
}

}  // namespace millrace
