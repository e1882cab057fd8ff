// What may follow a position, in tokens. It is worked out once for each position and then looked up.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "grammar/machine.h"
#include "text/text_model.h"
#include "text/token_trie.h"

namespace millrace::grammar {

struct NextTokens {
  std::vector<uint32_t> mask;  // With zeros to spare for a model's unused embedding rows.
  std::vector<Token> forced;
};

class MaskCache {
 public:
  MaskCache(const Rules& rules, const TextModel& text);

  // Thread-safe. `position` is scratch and is changed.
  std::shared_ptr<const NextTokens> find(Position& position);

 private:
  template <typename T>
  using ByPosition = std::unordered_map<Position, T, PositionHash, PositionHash>;

  // Positions get numbers, and steps between them are remembered, so that most nodes of the trie cost one lookup.
  using StateId = int32_t;
  static constexpr StateId kDead = -1;
  static constexpr StateId kNotTried = -2;

  StateId number(const Position& position);
  StateId try_step(StateId state, uint8_t byte);
  StateId follow(StateId state, uint8_t byte) {
    const StateId known = steps_[static_cast<size_t>(state) * 256 + byte];
    return known == kNotTried ? try_step(state, byte) : known;
  }

  template <typename Visit>
  void walk(std::span<const TokenTrie::Node> nodes, size_t depth, StateId state, Visit on_token);
  std::vector<uint32_t> make_mask(StateId state);
  std::string forced_text(StateId& state);
  std::vector<Token> forced_tokens(StateId state);

  const Rules& rules_;
  const TextModel& text_;
  const TokenTrie& trie_;
  Reach reach_;

  std::mutex mutex_;
  ByPosition<std::shared_ptr<const NextTokens>> known_;
  size_t known_bytes_ = 0;
  ByPosition<StateId> numbers_;
  std::vector<const Position*> positions_;
  std::vector<StateId> steps_;  // [states, 256]
  size_t state_bytes_ = 0;
  Position scratch_;
};

}  // namespace millrace::grammar
