// What the ops on logits take and give.
#pragma once

#include <cstdint>
#include <span>

#include "base/arithmetic.h"
#include "base/dtype.h"

namespace millrace {

// Sampled in place of a token when a row's logits hold a NaN or an infinity, or its mask allows nothing.
inline constexpr Token kNoToken = -1;

inline constexpr int kMaxTopLogprobs = 20;

// A token that the sequence already holds, and how often it was generated (0: in the prompt only).
struct TokenCount {
  Token token = 0;
  int32_t generated = 0;
};

struct LogitBias {
  Token token = 0;
  float bias = 0;
};

// One draw. In order: soft cap; bias; repetition penalty (divides positive logits, multiplies negative ones, for
// every token of `history`); frequency and presence penalties (generated tokens only); mask; temperature; min-p;
// top-k; top-p over what is left. Tokens that tie with the last one kept are kept. The draw is the arg max of
// logit / temperature - log(-log(sampling_uniform(key, token))). Ties, and greedy ties, go to the lowest id.
struct SampleRow {
  int row = 0;            // Of the logits; at most one draw a row.
  float temperature = 0;  // 0: greedy.
  int top_k = 0;          // 0: all.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  uint64_t key = 0;                     // From the seed, request, choice and position.
  std::span<const TokenCount> history;  // Each token at most once.
  std::span<const LogitBias> biases;    // Each token at most once.
  std::span<const uint32_t> mask;       // [ceil(vocab / 32)]: bit t % 32 of word t / 32 allows token t. Empty: all.
};

// In (0, 1), exactly the same on every device.
constexpr float sampling_uniform(uint64_t key, Token token) {
  return (static_cast<float>(random_bits(key, static_cast<uint64_t>(token)) >> 41) + 0.5F) * 0x1p-23F;
}

struct TokenLogprob {
  Token token = 0;
  float logprob = 0;
};

// Asks for targets.size() + top results, in that order. They are the model's own log-probabilities: soft-capped,
// but before any penalty, mask or temperature. NaN where the row's logits are not finite.
struct LogprobRow {
  int row = 0;
  std::span<const Token> targets;  // Ids, or pending_token(i) for `sampled[i]`.
  int top = 0;                     // The likeliest tokens, best first, ties by id. At most kMaxTopLogprobs.
};

}  // namespace millrace
