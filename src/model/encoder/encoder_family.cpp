#include "model/encoder/encoder_family.h"

#include <algorithm>

namespace millrace {
namespace {

constexpr EncoderFamily::Modules kBertModules = {
    .words = "embeddings.word_embeddings",
    .positions = "embeddings.position_embeddings",
    .types = "embeddings.token_type_embeddings",
    .input_norm = "embeddings.LayerNorm",
    .layer = "encoder.layer.",
    .qkv = {"attention.self.query", "attention.self.key", "attention.self.value"},
    .attention_output = "attention.output.dense",
    .attention_norm = "attention.output.LayerNorm",
    .up = "intermediate.dense",
    .down = "output.dense",
    .mlp_norm = "output.LayerNorm",
};

constexpr EncoderFamily::Classifier kRobertaClassifier = {.dense = "classifier.dense", .output = "classifier.out_proj"};

constexpr std::string_view kRobertaDefaults = R"({"hidden_act": "gelu", "layer_norm_eps": 1e-12,
    "max_position_embeddings": 512, "type_vocab_size": 2, "pad_token_id": 1})";

constexpr EncoderFamily roberta_called(std::string_view model_type) {
  return {.model_type = model_type,
          .body_prefix = "roberta.",
          .modules = kBertModules,
          .classifier = kRobertaClassifier,
          .positions_follow_padding = true,
          .defaults = kRobertaDefaults};
}

constexpr std::array kEncoderFamilies = {
    EncoderFamily{
        .model_type = "bert",
        .body_prefix = "bert.",
        .modules = kBertModules,
        .classifier = {.dense = "bert.pooler.dense", .output = "classifier"},
        .defaults = R"({"hidden_act": "gelu", "layer_norm_eps": 1e-12, "max_position_embeddings": 512,
                        "type_vocab_size": 2})",
    },
    EncoderFamily{
        .model_type = "distilbert",
        .body_prefix = "distilbert.",
        .modules = {.words = kBertModules.words,
                    .positions = kBertModules.positions,
                    .input_norm = kBertModules.input_norm,
                    .layer = "transformer.layer.",
                    .qkv = {"attention.q_lin", "attention.k_lin", "attention.v_lin"},
                    .attention_output = "attention.out_lin",
                    .attention_norm = "sa_layer_norm",
                    .up = "ffn.lin1",
                    .down = "ffn.lin2",
                    .mlp_norm = "output_layer_norm"},
        .classifier = {.dense = "pre_classifier", .curve = HeadCurve::relu, .output = "classifier"},
        .defaults = R"({"activation": "gelu", "layer_norm_eps": 1e-12, "max_position_embeddings": 512})",
    },
    roberta_called("roberta"),
    roberta_called("xlm-roberta"),
    EncoderFamily{
        .model_type = "mpnet",
        .body_prefix = "mpnet.",
        .modules = {.words = kBertModules.words,
                    .positions = kBertModules.positions,
                    .input_norm = kBertModules.input_norm,
                    .distance_bias = "encoder.relative_attention_bias",
                    .layer = kBertModules.layer,
                    .qkv = {"attention.attn.q", "attention.attn.k", "attention.attn.v"},
                    .attention_output = "attention.attn.o",
                    .attention_norm = "attention.LayerNorm",
                    .up = kBertModules.up,
                    .down = kBertModules.down,
                    .mlp_norm = kBertModules.mlp_norm},
        .classifier = kRobertaClassifier,
        .positions_follow_padding = true,
        .defaults = kRobertaDefaults,
    },
    EncoderFamily{
        .model_type = "modernbert",
        .body_prefix = "model.",
        .modules = {.words = "embeddings.tok_embeddings",
                    .input_norm = "embeddings.norm",
                    .final_norm = "final_norm",
                    .layer = "layers.",
                    .qkv = {"attn.Wqkv"},
                    .attention_output = "attn.Wo",
                    .attention_norm = "attn_norm",
                    .up = "mlp.Wi",
                    .down = "mlp.Wo",
                    .mlp_norm = "mlp_norm"},
        .classifier = {.dense = "head.dense", .curve = HeadCurve::gelu, .norm = "head.norm", .output = "classifier"},
        .is_modern = true,
        .defaults = R"({"hidden_activation": "gelu", "norm_eps": 1e-5, "max_position_embeddings": 8192,
                        "global_attn_every_n_layers": 3, "local_attention": 128, "global_rope_theta": 160000,
                        "local_rope_theta": 10000})",
    },
};

}  // namespace

const EncoderFamily* find_encoder_family(std::string_view model_type) {
  const auto* found = std::ranges::find(kEncoderFamilies, model_type, &EncoderFamily::model_type);
  return found != kEncoderFamilies.end() ? found : nullptr;
}

std::string encoder_family_list() {
  std::string list;
  for (const EncoderFamily& family : kEncoderFamilies) (list += list.empty() ? "" : ", ") += family.model_type;
  return list;
}

}  // namespace millrace
