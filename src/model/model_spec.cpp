#include "model/model_spec.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/json.h"
#include "formats/checkpoint.h"
#include "model/config_reader.h"
#include "model/encoder/encoder_spec.h"
#include "model/family.h"
#include "model/rope.h"

namespace millrace {
namespace {

void read_sizes(const ConfigReader& config, ModelSpec& spec) {
  spec.layers = config.bounded_size("num_hidden_layers", 1 << 10);
  spec.hidden_size = config.bounded_size("hidden_size", 1 << 16);
  spec.intermediate_size = config.bounded_size("intermediate_size", 1 << 18);
  spec.vocab_size = config.bounded_size("vocab_size", 1 << 22);

  AttentionSpec& attention = spec.attention;
  attention.heads = config.bounded_size("num_attention_heads", 1 << 10);
  attention.kv_heads = config.size("num_key_value_heads", attention.heads);
  attention.head_dim = config.bounded_size("head_dim", 1 << 10, spec.hidden_size / attention.heads);
  if (attention.heads % attention.kv_heads != 0)
    config.reject("num_key_value_heads", "a divisor of num_attention_heads");
  if (attention.head_dim % 2 != 0) config.reject("head_dim", "even");
}

void read_role(const ConfigReader& config, const Family& family, ModelSpec& spec) {
  const std::string architecture = read_architecture(config);
  const std::string prefix(family.class_prefix);
  spec.has_head = architecture.empty() || architecture == prefix + "ForCausalLM";
  if (spec.has_head) return;
  PoolingSpec& pooled = spec.pooling;
  pooled.role = ModelRole::embedder;
  pooled.pooling = Pooling::last;
  if (architecture == prefix + "ForSequenceClassification") {
    read_classes(config, pooled);
    pooled.head = {{.module = "score", .outputs = static_cast<int>(pooled.labels.size())}};
    if (config.find("pad_token_id") != nullptr) pooled.padding = config.count("pad_token_id");
  } else if (architecture != prefix + "Model") {
    config.reject("architectures",
                  prefix + "ForCausalLM, " + prefix + "ForSequenceClassification or " + prefix + "Model");
  }
}

DType read_checkpoint_dtype(const ConfigReader& config, const char* usual) {
  const std::string name = config.text("dtype", config.text("torch_dtype", usual));
  return name == "float32" ? DType::f32 : name == "float16" ? DType::f16 : DType::bf16;
}

Activation read_activation(const ConfigReader& config, const Family& family) {
  const std::string key(family.activation_key);
  const std::string name = config.text(key);
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Activation::gelu_tanh;
  config.reject(key, "silu or gelu_pytorch_tanh");
}

void read_arithmetic(const ConfigReader& config, const Family& family, ModelSpec& spec) {
  for (const char* key : {"mlp_bias", "use_bidirectional_attention", "rope_interleaved"}) {
    if (config.flag(key, false)) fail("{}: {} is not supported", config.where(), key);
  }
  if (!config.flag("is_causal", true))
    fail("{}: is_causal is false, but only causal attention is supported", config.where());

  spec.traits = family.traits;
  if (family.optional_biases) spec.traits.qkv_bias = spec.traits.output_bias = config.flag("attention_bias", false);
  spec.activation = read_activation(config, family);
  spec.norm_epsilon = static_cast<float>(config.number("rms_norm_eps"));
  spec.tied_embeddings = config.flag("tie_word_embeddings", false);

  double query_scalar = spec.attention.head_dim;
  if (family.gemma_scaling) {
    spec.scaled_embeddings = spec.overflows_f16 = true;
    query_scalar = config.positive("query_pre_attn_scalar");
    spec.attention.soft_cap = static_cast<float>(config.positive("attn_logit_softcapping", 0));
    spec.logit_soft_cap = static_cast<float>(config.positive("final_logit_softcapping", 0));
  }
  spec.attention.scale = static_cast<float>(1 / std::sqrt(query_scalar));
}

bool layer_slides(const ConfigReader& config, WindowRule rule, int layer, int layers) {
  const Json* types = config.find("layer_types");
  const bool listed = types != nullptr && types->is_array() && std::cmp_equal(types->size(), layers);
  const bool listed_as_sliding = listed && (*types)[layer] == "sliding_attention";
  if (types != nullptr && !listed_as_sliding && !(listed && (*types)[layer] == "full_attention")) {
    config.reject("layer_types", "full_attention or sliding_attention for each layer");
  }
  if (rule == WindowRule::even_layers) return listed ? listed_as_sliding : layer % 2 == 0;
  if (rule == WindowRule::upper_layers) {
    return config.flag("use_sliding_window", false) &&
           (listed ? listed_as_sliding : layer >= config.count("max_window_layers"));
  }
  const bool slides = rule == WindowRule::always && config.find("sliding_window") != nullptr;
  if (listed && listed_as_sliding != slides) config.reject("layer_types", "absent: this family's layers are all alike");
  return slides;
}

void assign_cache_slots(const ConfigReader& config, WindowRule rule, ModelSpec& spec) {
  std::vector<int>& windows = spec.attention.windows;
  std::vector<int> group_sizes;
  for (int layer = 0; layer < spec.layers; ++layer) {
    int window = layer_slides(config, rule, layer, spec.layers) ? config.size("sliding_window", spec.max_context) : 0;
    if (window >= spec.max_context) window = 0;
    const auto group = static_cast<size_t>(std::ranges::find(windows, window) - windows.begin());
    if (group == windows.size()) {
      windows.push_back(window);
      group_sizes.push_back(0);
    }
    spec.cache_slots.push_back({static_cast<int>(group), group_sizes[group]++});
  }
  spec.cache_slabs = std::ranges::max(group_sizes);
}

void add_stop_tokens(const ConfigReader& config, ModelSpec& spec) {
  const Json* ids = config.find("eos_token_id");
  if (ids == nullptr) return;
  for (const Json& id : *ids) {  // A single number iterates as a list of one.
    if (!id.is_number_integer()) config.reject("eos_token_id", "a token id or a list of them");
    if (id < 0 || id >= spec.vocab_size) continue;  // It can never be generated.
    if (std::ranges::count(spec.stop_tokens, id.get<Token>()) == 0) spec.stop_tokens.push_back(id.get<Token>());
  }
}

// Each with the value that switches it off.
constexpr std::string_view kUnappliedSettings = R"({
    "num_beams": 1, "no_repeat_ngram_size": 0, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "penalty_alpha": 0,
    "min_length": 0, "min_new_tokens": 0, "stop_strings": null, "bad_words_ids": null, "sequence_bias": null,
    "suppress_tokens": null, "begin_suppress_tokens": null, "forced_bos_token_id": null, "forced_eos_token_id": null})";

SamplingDefaults read_sampling(const ConfigReader& config) {
  const auto bounded = [&](const std::string& key, bool allow_zero, bool at_most_one) -> std::optional<float> {
    if (config.find(key) == nullptr) return std::nullopt;
    const double value = allow_zero ? config.number(key) : config.positive(key);
    if (at_most_one && value > 1) config.reject(key, "at most 1");
    return static_cast<float>(value);
  };
  SamplingDefaults sampling;
  sampling.temperature = bounded("temperature", true, false);
  sampling.top_p = bounded("top_p", false, true);
  sampling.min_p = bounded("min_p", true, true);
  sampling.repetition_penalty = bounded("repetition_penalty", false, false);
  if (const Json* top_k = config.find("top_k")) sampling.top_k = *top_k == -1 ? 0 : config.count("top_k");
  if (!config.flag("do_sample", true)) sampling.temperature = 0;
  const Json neutral = parse_json(kUnappliedSettings, "the neutral generation settings");
  for (const auto& [key, off] : neutral.items()) {
    const Json* value = config.find(key);
    if (value != nullptr && !value->empty() && *value != off) sampling.unapplied.push_back(key);
  }
  return sampling;
}

}  // namespace

ModelSpec parse_model_spec(const Json& config_json, const Json& generation_json) {
  ModelSpec spec;
  spec.family = ConfigReader(config_json, "config.json").text("model_type");
  const EncoderFamily* encoder = find_encoder_family(spec.family);
  Json completed =
      parse_json(encoder != nullptr ? encoder->defaults : find_family(spec.family).defaults, "a family's defaults");
  completed.update(config_json);
  const ConfigReader config(completed, "config.json");
  spec.checkpoint_dtype = read_checkpoint_dtype(config, encoder != nullptr ? "float32" : "bfloat16");
  if (encoder != nullptr) {
    read_encoder_spec(config, *encoder, spec);
    return spec;
  }

  const Family& family = find_family(spec.family);
  const ConfigReader generation(generation_json, "generation_config.json");
  read_role(config, family, spec);
  read_sizes(config, spec);
  read_arithmetic(config, family, spec);

  Rope rope = read_rope(config, family, spec.attention.head_dim);
  spec.attention.rope_frequencies = std::move(rope.frequencies);
  spec.attention.rope_scale = rope.scale;
  spec.long_rope_from = rope.long_from;
  spec.max_context = rope.context;
  assign_cache_slots(config, family.windows, spec);

  add_stop_tokens(config, spec);
  add_stop_tokens(generation, spec);
  spec.sampling = read_sampling(generation);
  return spec;
}

ModelSpec read_model_spec(const Checkpoint& checkpoint) {
  const std::string name = "generation_config.json";
  const std::optional<Bytes> file = checkpoint.file(name);
  ModelSpec spec = parse_model_spec(checkpoint.config(), file ? parse_json(file->text(), name) : Json());
  read_sentence_modules(checkpoint, spec);
  return spec;
}

}  // namespace millrace
