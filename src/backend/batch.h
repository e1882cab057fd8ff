// One step's ragged batch, as a back end needs to know it. Planned once a step and used by every layer.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/dtype.h"

namespace millrace {

inline constexpr int kPageTokens = 16;

// What is the same in every attention layer of a model.
struct AttentionSpec {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float scale = 0;     // Multiplies q . k.
  float soft_cap = 0;  // Scores become cap * tanh(score / cap). 0: no cap.

  // fp8 keeps one BF16 scale, max |value| / 448, for each token's key and value in each head.
  DType cache_dtype = DType::bf16;

  // Each layer group has its own page tables. Query i sees key j when i - window < j <= i. 0: no window.
  std::vector<int> windows;  // [groups]

  // Elements d and d + head_dim / 2 turn by the FP32 product position * frequency[d]; cos and sin are multiplied
  // by `rope_scale`. LongRoPE has two sets, everything else one.
  std::vector<std::vector<float>> rope_frequencies;  // [sets, head_dim / 2]
  float rope_scale = 1;
};

struct BatchLimits {
  int tokens = 0;     // In a step.
  int sequences = 0;  // In a step.
  int context = 0;    // Tokens in a sequence.
};

// An input token that the previous step samples, and that the host has therefore not seen yet.
constexpr Token pending_token(int sampled_index) { return -1 - sampled_index; }

struct BatchSequence {
  int tokens = 0;   // New in this step: the rows at positions [context - tokens, context).
  int context = 0;  // Cached after this step.
  int rope_set = 0;
  int adapter = -1;     // -1: the base model.
  int second_text = 0;  // For an encoder: where the tokens of type 1 start. 0: nowhere.
};

// Host arrays, read during Batch::load only. Rows are the sequences' new tokens, one sequence after another.
struct BatchLayout {
  std::span<const BatchSequence> sequences;
  std::span<const Token> tokens;  // [rows]: ids, or pending_token().

  // For each sequence, for each layer group, ceil(context / kPageTokens) page numbers. A page that lies wholly
  // before the window of the sequence's first new token may be -1. A page that one sequence fills in this step may
  // be read by others in the same step.
  std::span<const int32_t> pages;

  std::span<const int32_t> output_rows;  // Ascending: the rows whose final hidden state is wanted.
};

// The row counts to give to ops. A back end may pad them so that few shapes recur; padding rows hold nothing of
// meaning and never reach the cache. When every row is an output row, the two counts are equal.
struct BatchShape {
  int rows = 0;
  int output_rows = 0;
  bool all_rows_output = false;
  uint64_t replay_key = 0;  // For Backend::replay.
};

// The back end's plan for a step, at fixed device addresses.
class Batch {
 public:
  virtual ~Batch() = default;

  // Plans a step and enqueues the plan's upload; ops that were enqueued earlier still see the earlier plan.
  // Padded counts never exceed BatchLimits::tokens.
  virtual BatchShape load(const BatchLayout& layout) = 0;
};

}  // namespace millrace
