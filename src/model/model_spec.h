// What a model is, as plain data: everything that the loader and the forward pass need to know of its family.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/encoder_batch.h"
#include "base/json_fwd.h"
#include "model/pooling_spec.h"

namespace millrace {

class Checkpoint;

// What generation_config.json recommends. Absent values are left to the API's own defaults.
struct SamplingDefaults {
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::vector<std::string> unapplied;  // Keys that change what transformers generates, and that Millrace lacks.
};

// How a family's layers differ from Llama's.
struct LayerTraits {
  bool fused_projections = false;  // The checkpoint holds qkv_proj and gate_up_proj.
  bool qkv_bias = false;
  bool output_bias = false;  // Of the attention's output projection.
  bool head_norms = false;   // Queries and keys are RMS-normed by head.
  bool post_norms = false;   // A block's output is RMS-normed before it joins the residual.
  float norm_offset = 0;     // Norms multiply by this plus the stored weight.
};

// Where a layer's keys and values live. Layers with equal windows form a group; the i-th layer of every group uses
// slab i of the cache, and all groups draw their page numbers from one pool.
struct CacheSlot {
  int group = 0;  // An index into AttentionSpec::windows.
  int slab = 0;
};

struct EncoderFamily;

struct EncoderTraits {
  const EncoderFamily* family = nullptr;
  Curve curve = Curve::gelu;
  bool is_gated = false;
  int first_position = 0;  // The first token's row in the table of positions.
  int token_types = 0;
  std::vector<int> reaches;  // [layers], as in EncoderAttention. Layers that have one use the second set of RoPE.
};

struct ModelSpec {
  std::string family;  // The config's model_type.
  int layers = 0;
  int hidden_size = 0;
  int intermediate_size = 0;
  int vocab_size = 0;
  int max_context = 0;
  DType checkpoint_dtype = DType::bf16;  // As the config states it: f32, f16 or bf16.
  bool overflows_f16 = false;            // Its activations can, whatever its weights are stored in.

  LayerTraits traits;
  Activation activation = Activation::silu;
  float norm_epsilon = 0;
  bool scaled_embeddings = false;  // By the square root of hidden_size.
  bool tied_embeddings = false;
  bool has_head = true;  // False for a checkpoint that can only embed.
  float logit_soft_cap = 0;

  AttentionSpec attention;  // Its cache_dtype is not the checkpoint's to say: see ModelOptions.
  int long_rope_from = 0;   // LongRoPE: the longest sequence that the first set of frequencies serves. Else 0.
  std::vector<CacheSlot> cache_slots;  // [layers]
  int cache_slabs = 0;

  std::vector<Token> stop_tokens;  // Of config.json and generation_config.json together.
  SamplingDefaults sampling;

  std::optional<EncoderTraits> encoder;  // It reads a text whole and both ways, and has no cache.
  PoolingSpec pooling;
  int pooled_context = 0;  // What its makers cut texts to, if they say. It may be less than max_context.

  int query_size() const { return attention.heads * attention.head_dim; }
  int key_size() const { return attention.kv_heads * attention.head_dim; }
  int up_size() const { return (encoder && !encoder->is_gated ? 1 : 2) * intermediate_size; }
  int qkv_size() const { return query_size() + 2 * key_size(); }

  // For BatchSequence::rope_set. Keys that were cached under one set are void under the other.
  int rope_set(int sequence_length) const { return long_rope_from > 0 && sequence_length > long_rope_from ? 1 : 0; }
};

// Throws, naming the key, for an architecture or a setting that the forward pass would get wrong.
// `generation_config` may be JSON null.
ModelSpec parse_model_spec(const Json& config, const Json& generation_config);

// The same from a checkpoint's files. It touches no weights.
ModelSpec read_model_spec(const Checkpoint& checkpoint);

}  // namespace millrace
