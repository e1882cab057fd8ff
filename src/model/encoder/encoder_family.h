// The table of encoder families: what their configs call their sizes, and their checkpoints their tensors.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "model/pooling_spec.h"

namespace millrace {

struct EncoderFamily {
  // Modules, without the prefix that a checkpoint with a head puts before them. Empty: there is none.
  struct Modules {
    std::string_view words, positions, types, input_norm, distance_bias, final_norm;
    std::string_view layer;  // The rest follow this and the layer's number.
    std::array<std::string_view, 3> qkv;
    std::string_view attention_output, attention_norm, up, down, mlp_norm;
  };
  // A sequence classifier is `dense`, `curve`, perhaps `norm`, and `output`.
  struct Classifier {
    std::string_view dense;
    HeadCurve curve = HeadCurve::tanh;
    std::string_view norm, output;
  };

  std::string_view model_type;
  std::string_view body_prefix;
  Modules modules;
  Classifier classifier;
  bool positions_follow_padding = false;  // They start after the padding token's id.
  // Norms come before their blocks, the MLP is gated, RoPE gives the positions, and some layers see only neighbours.
  bool is_modern = false;
  std::string_view defaults;  // A JSON object: what transformers assumes for keys that a config leaves out.
};

const EncoderFamily* find_encoder_family(std::string_view model_type);  // Null for any other.
std::string encoder_family_list();

}  // namespace millrace
