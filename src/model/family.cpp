#include "model/family.h"

#include <array>
#include <string>

#include "base/error.h"
#include "model/encoder/encoder_family.h"

namespace millrace {
namespace {

constexpr std::array kFamilies = {
    Family{
        .model_type = "llama",
        .class_prefix = "Llama",
        .optional_biases = true,
        .defaults = R"({"hidden_act": "silu", "rms_norm_eps": 1e-6, "max_position_embeddings": 2048})",
    },
    Family{
        .model_type = "mistral",
        .class_prefix = "Mistral",
        .windows = WindowRule::always,
        .defaults = R"({"hidden_act": "silu", "rms_norm_eps": 1e-6, "max_position_embeddings": 131072,
                        "num_key_value_heads": 8, "sliding_window": 4096})",
    },
    Family{
        .model_type = "gemma2",
        .class_prefix = "Gemma2",
        .traits = {.post_norms = true, .norm_offset = 1},
        .windows = WindowRule::even_layers,
        .optional_biases = true,
        .gemma_scaling = true,
        .activation_key = "hidden_activation",
        .defaults = R"({"hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6, "max_position_embeddings": 8192,
                        "num_key_value_heads": 4, "head_dim": 256, "tie_word_embeddings": true, "sliding_window": 4096,
                        "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50, "final_logit_softcapping": 30})",
    },
    Family{
        .model_type = "phi3",
        .class_prefix = "Phi3",
        .traits = {.fused_projections = true},
        .windows = WindowRule::always,
        .yarn_means_longrope = true,
        .defaults = R"({"hidden_act": "silu", "rms_norm_eps": 1e-5, "max_position_embeddings": 4096})",
    },
    Family{
        .model_type = "qwen2",
        .class_prefix = "Qwen2",
        .traits = {.qkv_bias = true},
        .windows = WindowRule::upper_layers,
        .defaults = R"({"hidden_act": "silu", "rms_norm_eps": 1e-6, "max_position_embeddings": 32768,
                        "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28})",
    },
    Family{
        .model_type = "qwen3",
        .class_prefix = "Qwen3",
        .traits = {.head_norms = true},
        .windows = WindowRule::upper_layers,
        .optional_biases = true,
        .defaults = R"({"hidden_act": "silu", "rms_norm_eps": 1e-6, "max_position_embeddings": 32768,
                        "num_key_value_heads": 32, "head_dim": 128, "sliding_window": 4096, "max_window_layers": 28})",
    },
};

}  // namespace

const Family& find_family(std::string_view model_type) {
  std::string known;
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) return family;
    known += known.empty() ? "" : ", ";
    known += family.model_type;
  }
  fail("config.json: the architecture (model_type) \"{}\" is not supported. Millrace runs {}, and the encoders {}",
       model_type, known, encoder_family_list());
}

}  // namespace millrace
