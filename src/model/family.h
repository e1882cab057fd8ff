// The table of model families. A dense family that differs from these only in data needs one entry and one test.
#pragma once

#include <string_view>

#include "model/model_spec.h"

namespace millrace {

// Which layers use the config's sliding_window.
enum class WindowRule {
  never,
  always,
  even_layers,   // Or as layer_types says.
  upper_layers,  // From max_window_layers on, if use_sliding_window is set. Or as layer_types says.
};

struct Family {
  std::string_view model_type;
  std::string_view class_prefix;  // Of transformers' classes: "Llama" for LlamaForCausalLM and LlamaModel.
  LayerTraits traits = {};
  WindowRule windows = WindowRule::never;
  bool optional_biases = false;  // attention_bias switches all four attention projections' biases on.
  bool gemma_scaling = false;    // Scaled embeddings, query_pre_attn_scalar and both soft caps.
  bool yarn_means_longrope = false;
  std::string_view activation_key = "hidden_act";
  std::string_view defaults = {};  // A JSON object: what transformers assumes for keys that a config leaves out.
};

// Throws, listing the known ones, for any other.
const Family& find_family(std::string_view model_type);

}  // namespace millrace
