#include "grammar/masks.h"

#include <algorithm>
#include <string_view>

#include "base/arithmetic.h"
#include "text/unicode.h"

namespace millrace::grammar {
namespace {

// Past these, what is remembered is dropped and worked out again as it is needed.
constexpr size_t kMaxMaskBytes = size_t{128} << 20;
constexpr size_t kMaxStateBytes = size_t{32} << 20;

constexpr int kSpareMaskWords = 32;
constexpr size_t kMaxForcedBytes = 1024;  // At a time.

}  // namespace

MaskCache::MaskCache(const Rules& rules, const TextModel& text)
    : rules_(rules),
      text_(text),
      trie_(text.tokenizer().trie()),
      reach_{static_cast<uint32_t>(trie_.longest()), static_cast<uint32_t>(trie_.most_runs_of(',') + 1)} {}

std::shared_ptr<const NextTokens> MaskCache::find(Position& position) {
  forget_far_bounds(rules_, reach_, position);
  const std::lock_guard lock(mutex_);
  if (const auto entry = known_.find(position); entry != known_.end()) return entry->second;

  if (known_bytes_ > kMaxMaskBytes) {
    known_.clear();
    known_bytes_ = 0;
  }
  if (state_bytes_ > kMaxStateBytes) {
    numbers_.clear();
    positions_.clear();
    steps_.clear();
    state_bytes_ = 0;
  }
  const StateId state = number(position);
  auto next = std::make_shared<const NextTokens>(NextTokens{make_mask(state), forced_tokens(state)});
  known_bytes_ += next->mask.size() * sizeof(uint32_t) + position.size() * sizeof(Frame);
  return known_[position] = std::move(next);
}

MaskCache::StateId MaskCache::number(const Position& position) {
  const auto [entry, is_new] = numbers_.try_emplace(position, static_cast<StateId>(positions_.size()));
  if (is_new) {
    positions_.push_back(&entry->first);
    steps_.resize(steps_.size() + 256, kNotTried);
    state_bytes_ += 256 * sizeof(StateId) + position.size() * sizeof(Frame);
  }
  return entry->second;
}

MaskCache::StateId MaskCache::try_step(StateId state, uint8_t byte) {
  advance(rules_, *positions_[state], byte, scratch_);
  const StateId next = scratch_.empty() ? kDead : number(scratch_);
  return steps_[static_cast<size_t>(state) * 256 + byte] = next;
}

// Visits the tokens among `nodes`, which lie below `depth` bytes, whose further bytes may follow `state`.
template <typename Visit>
void MaskCache::walk(std::span<const TokenTrie::Node> nodes, size_t depth, StateId state, Visit on_token) {
  if (nodes.empty()) return;
  std::vector<StateId> path(trie_.longest() + 1);
  path[depth] = state;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const TokenTrie::Node& node = nodes[i];
    const StateId next = path[node.depth + 1] = follow(path[node.depth], node.byte);
    if (next == kDead) {
      i += node.descendants;
    } else if (node.token != kAbsentToken) {
      on_token(node.token);
    }
  }
}

std::vector<uint32_t> MaskCache::make_mask(StateId state) {
  std::vector<uint32_t> mask(ceil_div(text_.tokenizer().size(), 32) + kSpareMaskWords);
  walk(trie_.below(""), 0, state, [&](uint32_t token) { mask[token / 32] |= 1U << token % 32; });
  const Tokenizer& tokenizer = text_.tokenizer();
  for (Token token = 0;
       (rules_.calls || !rules_.reasoning_end.empty()) && positions_[state]->size() == 1 && token < tokenizer.size();
       ++token) {
    if (!tokenizer.is_special(token) || !takes_control_token(rules_, *positions_[state], tokenizer.bytes(token)))
      continue;
    StateId after = tokenizer.bytes(token).empty() ? kDead : state;
    for (const char byte : tokenizer.bytes(token))
      after = after == kDead ? kDead : follow(after, static_cast<uint8_t>(byte));
    if (after != kDead) mask[token / 32] |= 1U << token % 32;
  }
  const bool may_stop = can_end(rules_, *positions_[state]);
  for (const uint32_t token : text_.stop_tokens()) {
    if (token / 32 >= mask.size()) continue;
    mask[token / 32] = (mask[token / 32] & ~(1U << token % 32)) | static_cast<uint32_t>(may_stop) << token % 32;
  }
  return mask;
}

// The bytes that are each the only way on. Moves `state` past them.
std::string MaskCache::forced_text(StateId& state) {
  std::string text;
  while (text.size() < kMaxForcedBytes && !can_end(rules_, *positions_[state])) {
    int ways = 0;
    uint8_t only = 0;
    for (int byte = 0; byte < 256 && ways < 2; ++byte) {
      if (follow(state, static_cast<uint8_t>(byte)) == kDead) continue;
      ++ways;
      only = static_cast<uint8_t>(byte);
    }
    if (ways != 1) break;
    text += static_cast<char>(only);
    state = follow(state, only);
  }
  return text;
}

// A model has learnt `": "` or ` true` as one token, and answers worse after half of one. So forced text stops before
// a token that could be longer if it reached into the model's own choice.
std::vector<Token> MaskCache::forced_tokens(StateId state) {
  const std::string text = forced_text(state);
  size_t whole = 0;  // It may begin or end inside a character.
  while (whole < text.size() && unicode::decode(text, whole).status == unicode::Decoded::ok) {
    whole += unicode::decode(text, whole).size;
  }
  std::vector<Token> forced;
  std::string_view rest = text;
  for (const Token token : text_.tokenizer().encode_continuation(rest.substr(0, whole))) {
    const std::string_view bytes = text_.tokenizer().bytes(token);
    bool could_be_longer = false;
    walk(trie_.below(rest), rest.size(), state, [&](Token /*longer*/) { could_be_longer = true; });
    if (could_be_longer || !rest.starts_with(bytes) || std::ranges::count(text_.stop_tokens(), token) > 0) break;
    forced.push_back(token);
    rest.remove_prefix(bytes.size());
  }
  return forced;
}

}  // namespace millrace::grammar
