#include "formats/gguf/config.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/json.h"
#include "formats/gguf/conventions.h"

namespace millrace {
namespace {

// The keys under an architecture's prefix.
class ArchitectureKeys {
 public:
  explicit ArchitectureKeys(const GgufMetadata& metadata)
      : metadata_(metadata), name_(metadata.text("general.architecture").value_or("")) {
    if (metadata.text("general.type").value_or("model") != "model") {
      metadata.reject("general.type", "says that this is not a model: adapters are read in PEFT's format alone");
    }
    if (name_ != "llama" && name_ != "gemma2" && name_ != "phi3" && name_ != "qwen2" && name_ != "qwen3") {
      fail("{}: the architecture \"{}\" is not supported. Millrace runs llama, gemma2, phi3, qwen2 and qwen3",
           metadata.file(), printable(name_));
    }
  }

  const std::string& name() const { return name_; }
  std::optional<double> number(const std::string& key) const { return metadata_.number(name_ + "." + key); }
  std::optional<std::string_view> text(const std::string& key) const { return metadata_.text(name_ + "." + key); }
  int64_t count(const std::string& key) const { return metadata_.integer(name_ + "." + key).value_or(0); }

  int size(const std::string& key, int64_t fallback = 0) const {
    const int64_t value = metadata_.integer(name_ + "." + key).value_or(fallback);
    if (value < 1 || value > 1 << 30) reject(key, "is missing or is not a positive size");
    return static_cast<int>(value);
  }

  double positive(const std::string& key, double fallback = 0) const {
    const double value = number(key).value_or(fallback);
    if (value <= 0) reject(key, "is missing or is not positive");
    return value;
  }

  [[noreturn]] void reject(const std::string& key, std::string_view problem) const {
    metadata_.reject(name_ + "." + key, problem);
  }

 private:
  const GgufMetadata& metadata_;
  std::string name_;
};

Json rope_factors(const StoredTensor& tensor, int head_dim) {
  tensor.expect_shape({head_dim / 2});
  std::vector<float> factors = tensor.floats();
  if (std::ranges::min(factors) <= 0) tensor.reject("holds a factor that is not positive");
  return factors;
}

Json gguf_rope_scaling(const ArchitectureKeys& keys, const TensorTable& tensors, int head_dim) {
  const std::string_view type = keys.text("rope.scaling.type").value_or("linear");
  const double factor = keys.number("rope.scaling.factor").value_or(keys.number("rope.scale_linear").value_or(0));
  const bool scaled = type != "none" && factor != 0 && factor != 1;
  if (tensors.find(kGgufLongFactors) != nullptr || tensors.find(kGgufShortFactors) != nullptr) {
    return {{"rope_type", "longrope"},
            {"short_factor", rope_factors(tensors.at(kGgufShortFactors), head_dim)},
            {"long_factor", rope_factors(tensors.at(kGgufLongFactors), head_dim)},
            {"attention_factor", keys.positive("rope.scaling.attn_factor", 1)},
            {"original_max_position_embeddings", keys.size("rope.scaling.original_context_length")}};
  }
  for (const char* key :
       {"rope.scaling.attn_factor", "rope.scaling.yarn_attn_factor", "rope.scaling.yarn_ext_factor"}) {
    if (keys.number(key).value_or(1) != 1 && !tensors.all().empty()) keys.reject(key, "is not supported here");
  }
  if (const StoredTensor* divisors = tensors.find(kGgufRopeDivisors)) {
    if (scaled) keys.reject("rope.scaling.factor", "is not supported together with rope_freqs");
    return {{"rope_type", "divisors"}, {"factors", rope_factors(*divisors, head_dim)}};
  }
  if (!scaled) return nullptr;
  if (type == "linear") return {{"rope_type", "linear"}, {"factor", factor}};
  if (type != "yarn") keys.reject("rope.scaling.type", "is \"" + printable(type) + "\", which is not supported");
  return {{"rope_type", "yarn"},
          {"factor", factor},
          {"beta_fast", keys.positive("rope.scaling.yarn_beta_fast", 32)},
          {"beta_slow", keys.positive("rope.scaling.yarn_beta_slow", 1)},
          {"original_max_position_embeddings",
           keys.size("rope.scaling.original_context_length", keys.size("context_length"))}};
}

// The earliest Gemma 2 files lack these keys, and are of models that have the values given here.
void add_gemma2_keys(const ArchitectureKeys& keys, Json& config) {
  const auto cap = [&](const char* key, double usual) {
    const double value = keys.number(key).value_or(usual);
    return value == 0 ? Json() : Json(value);
  };
  config["sliding_window"] = keys.size("attention.sliding_window", 4096);
  config["attn_logit_softcapping"] = cap("attn_logit_softcapping", 50);
  config["final_logit_softcapping"] = cap("final_logit_softcapping", 30);
  config["query_pre_attn_scalar"] = gguf_gemma2_query_scalar(config["num_hidden_layers"], config["hidden_size"],
                                                             config["num_attention_heads"], config["head_dim"]);
}

// Early files of Phi-3 mini and medium 4k have a window and do not say so. The files of `millrace quantize` state both
// a head size and a version of their quantisation, and leave the key out only where there is no window.
bool is_early_phi3(const ArchitectureKeys& keys, const GgufFile& file) {
  return keys.name() == "phi3" && keys.size("context_length") == 4096 && !keys.number("attention.sliding_window") &&
         !(keys.number("attention.key_length") && file.metadata.number("general.quantization_version"));
}

int64_t gguf_vocab_size(const GgufFile& file) {
  const StoredTensor* embeddings = file.tensors.find("token_embd.weight");
  return embeddings != nullptr ? embeddings->shape.front() : std::ssize(file.metadata.texts("tokenizer.ggml.tokens"));
}

const char* gguf_dtype(const TensorTable& tensors) {
  const StoredTensor* matrix = tensors.find("blk.0.ffn_down.weight");
  return matrix != nullptr && matrix->type == "F16" ? "float16" : "bfloat16";
}

}  // namespace

Json gguf_model_config(const GgufFile& file) {
  const ArchitectureKeys keys(file.metadata);
  if (keys.count("expert_count") > 0) keys.reject("expert_count", "is set: mixtures of experts are not supported");
  if (file.tensors.find("cls.output.weight") != nullptr) fail("{}: rerankers are not supported", file.metadata.file());
  if (keys.number("attention.causal") == 0) keys.reject("attention.causal", "is false, which is not supported");
  const int hidden_size = keys.size("embedding_length");
  const int heads = keys.size("attention.head_count");
  const int head_dim = keys.size("attention.key_length", hidden_size / heads);
  if (head_dim % 2 != 0) keys.reject("attention.key_length", "must be even");
  for (const char* key : {"attention.value_length", "rope.dimension_count"}) {
    if (keys.size(key, head_dim) != head_dim) keys.reject(key, "differs from the head size, which is not supported");
  }
  const int64_t window = is_early_phi3(keys, file) ? 2047 : keys.count("attention.sliding_window");
  if (window != 0 && keys.name().starts_with("qwen")) keys.reject("attention.sliding_window", "is not supported");

  Json config = {{"model_type", keys.name() == "llama" && window != 0 ? "mistral" : keys.name()},
                 {"torch_dtype", gguf_dtype(file.tensors)},
                 {"vocab_size", gguf_vocab_size(file)},
                 {"num_hidden_layers", keys.size("block_count")},
                 {"hidden_size", hidden_size},
                 {"intermediate_size", keys.size("feed_forward_length")},
                 {"num_attention_heads", heads},
                 {"num_key_value_heads", keys.size("attention.head_count_kv", heads)},
                 {"head_dim", head_dim},
                 {"rms_norm_eps", keys.positive("attention.layer_norm_rms_epsilon")},
                 {"max_position_embeddings", keys.size("context_length")},
                 {"sliding_window", window == 0 ? Json() : Json(window)},
                 {"rope_theta", keys.positive("rope.freq_base", 10000)},
                 {"rope_scaling", gguf_rope_scaling(keys, file.tensors, head_dim)},
                 {"attention_bias", file.tensors.find("blk.0.attn_output.bias") != nullptr},
                 {"tie_word_embeddings", file.tensors.find("output.weight") == nullptr}};
  if (keys.name() == "gemma2") add_gemma2_keys(keys, config);
  return config;
}

Json gguf_generation_config(const GgufMetadata& metadata) {
  Json config = Json::object();
  for (const auto& [ours, theirs] : {std::pair("temperature", "temp"),
                                     {"top_p", "top_p"},
                                     {"min_p", "min_p"},
                                     {"repetition_penalty", "penalty_repeat"}}) {
    if (const auto value = metadata.number(std::string("general.sampling.") + theirs)) config[ours] = *value;
  }
  if (const auto top_k = metadata.integer("general.sampling.top_k")) config["top_k"] = *top_k;
  return config;
}

}  // namespace millrace
