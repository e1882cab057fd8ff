// The four multiplies of a layer, and the checkpoint's matrices that each one stacks.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "model/model_spec.h"

namespace millrace {

enum class Projection { qkv, attention_output, gate_up, down };

inline constexpr std::array kProjections = {Projection::qkv, Projection::attention_output, Projection::gate_up,
                                            Projection::down};

// A linear module of transformers.
struct Module {
  std::string name;  // As in "layers.3.mlp.up_proj".
  int rows = 0;
  int cols = 0;
  int first_row = 0;  // In its projection.
};

std::vector<Module> projection_modules(const ModelSpec& spec, int layer, Projection projection);
std::vector<Module> layer_modules(const ModelSpec& spec, int layer);  // Of all four.

std::string layer_prefix(int layer);  // "layers.3."

}  // namespace millrace
