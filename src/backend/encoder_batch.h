// The ops that only encoders need. An encoder has no cache: a step is whole sequences, packed with no padding, and
// every token may see both ways. Multiplies and sums are the Backend's own.
#pragma once

#include <cstdint>
#include <span>

#include "backend/backend.h"

namespace millrace {

// Host arrays, read during EncoderBatch::load only. Rows are the sequences' tokens, one sequence after another.
struct EncoderLayout {
  std::span<const BatchSequence> sequences;  // Only `tokens` and `second_text` count.
  std::span<const Token> tokens;             // [rows]
};

// out = table[token] + positions[the token's place in its sequence] + types[0, or 1 from `second_text` on]
struct EncoderInput {
  const PackedWeight* table = nullptr;
  const float* positions = nullptr;  // Optional, [context, cols].
  const float* types = nullptr;      // Optional, [2, cols].
  Tensor out;
};

// out = (in - mean) / sqrt(variance + epsilon) * weight + bias, by row. `out` may be `in`.
struct LayerNorm {
  Tensor in;
  const float* weight = nullptr;
  const float* bias = nullptr;  // Optional.
  float epsilon = 0;
  Tensor out;
};

enum class Curve { gelu, relu };

// Attends within each sequence. Distances and RoPE go by a token's place in its sequence.
struct EncoderAttention {
  Tensor qkv;  // [rows, 3 * heads * head_dim]; overwritten.
  int heads = 0;
  int head_dim = 0;
  float scale = 0;
  const float* rope_frequencies = nullptr;  // Optional, [head_dim / 2], as in AttentionSpec.
  int reach = 0;                            // Query i sees key j when |i - j| <= reach. 0: every key.
  // Optional, [heads, 2 * bias_reach + 1]: added to the scaled score, by j - i clamped to +-bias_reach.
  const float* distance_bias = nullptr;
  int bias_reach = 0;
  Tensor out;  // [rows, heads * head_dim]
};

// All tensors are activations. A row's result depends on its own sequence alone, bit for bit.
class EncoderBatch {
 public:
  virtual ~EncoderBatch() = default;

  // Enqueues a step's plan; ops that were enqueued earlier still see the earlier one.
  virtual void load(const EncoderLayout& layout) = 0;

  virtual void embed(const EncoderInput& op) = 0;
  virtual void layer_norm(const LayerNorm& op) = 0;
  // out = curve(in), in place if need be; or, if `in` is twice as wide, curve(its left half) * its right half.
  virtual void activate(Tensor in, Curve curve, Tensor out) = 0;
  virtual void attention(const EncoderAttention& op) = 0;
};

}  // namespace millrace
