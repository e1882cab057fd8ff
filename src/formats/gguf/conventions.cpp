#include "formats/gguf/conventions.h"

#include <algorithm>

namespace millrace {
namespace {

struct NamePair {
  std::string_view plain;
  std::string_view gguf;
  std::string_view architecture = {};  // Empty: any. The first pair that fits is taken.
};

// '#' stands for the layer's number.
constexpr NamePair kGgufNames[] = {
    {"model.layers.#.post_attention_layernorm", "blk.#.post_attention_norm", "gemma2"},
    {"model.layers.#.pre_feedforward_layernorm", "blk.#.ffn_norm", "gemma2"},
    {"model.layers.#.post_feedforward_layernorm", "blk.#.post_ffw_norm", "gemma2"},
    {"model.layers.#.self_attn.qkv_proj", "blk.#.attn_qkv", "phi3"},
    {"model.layers.#.mlp.gate_up_proj", "blk.#.ffn_up", "phi3"},
    {"model.embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"lm_head", "output"},
    {"model.layers.#.input_layernorm", "blk.#.attn_norm"},
    {"model.layers.#.post_attention_layernorm", "blk.#.ffn_norm"},
    {"model.layers.#.self_attn.q_proj", "blk.#.attn_q"},
    {"model.layers.#.self_attn.k_proj", "blk.#.attn_k"},
    {"model.layers.#.self_attn.v_proj", "blk.#.attn_v"},
    {"model.layers.#.self_attn.o_proj", "blk.#.attn_output"},
    {"model.layers.#.self_attn.q_norm", "blk.#.attn_q_norm"},
    {"model.layers.#.self_attn.k_norm", "blk.#.attn_k_norm"},
    {"model.layers.#.mlp.gate_proj", "blk.#.ffn_gate"},
    {"model.layers.#.mlp.up_proj", "blk.#.ffn_up"},
    {"model.layers.#.mlp.down_proj", "blk.#.ffn_down"},
};

}  // namespace

std::optional<std::string> GgufConventions::translate(std::string_view name, bool to_gguf) const {
  const size_t last_dot = std::min(name.rfind('.'), name.size());
  std::string pattern(name.substr(0, last_dot));
  std::string layer;
  if (const size_t digits = pattern.find_first_of("0123456789"); digits != std::string::npos) {
    layer = pattern.substr(digits, pattern.find_first_not_of("0123456789", digits) - digits);
    pattern.replace(digits, layer.size(), 1, '#');
  }
  for (const NamePair& pair : kGgufNames) {
    if ((to_gguf ? pair.plain : pair.gguf) != pattern) continue;
    if (!pair.architecture.empty() && pair.architecture != architecture_) continue;
    std::string translated(to_gguf ? pair.gguf : pair.plain);
    if (const size_t mark = translated.find('#'); mark != std::string::npos) translated.replace(mark, 1, layer);
    return translated.append(name.substr(last_dot));
  }
  return std::nullopt;
}

bool GgufConventions::interleaves(std::string_view gguf_name) const {
  const auto has = [&](std::string_view part) { return gguf_name.find(part) != std::string_view::npos; };
  return architecture_ == "llama" && (has(".attn_q.") || has(".attn_k."));
}

size_t GgufConventions::interleaved_row(size_t row) const {
  const size_t half = head_dim_ / 2;
  const size_t in_head = row % head_dim_;
  return row - in_head + in_head % half * 2 + in_head / half;
}

float GgufConventions::added(std::string_view gguf_name) const {
  return architecture_ == "gemma2" && gguf_name.ends_with("norm.weight") ? 1 : 0;
}

}  // namespace millrace
