#include "model/projections.h"

namespace millrace {

std::string layer_prefix(int layer) { return "layers." + std::to_string(layer) + "."; }

std::vector<Module> projection_modules(const ModelSpec& spec, int layer, Projection projection) {
  std::vector<Module> modules;
  int stacked_rows = 0;
  const auto stack = [&](const char* name, int rows, int cols) {
    modules.push_back({layer_prefix(layer) + name, rows, cols, stacked_rows});
    stacked_rows += rows;
  };
  const bool fused = spec.traits.fused_projections || spec.encoder;  // An encoder has the shapes, under other names.
  if (projection == Projection::qkv && fused) {
    stack("self_attn.qkv_proj", spec.qkv_size(), spec.hidden_size);
  } else if (projection == Projection::qkv) {
    stack("self_attn.q_proj", spec.query_size(), spec.hidden_size);
    stack("self_attn.k_proj", spec.key_size(), spec.hidden_size);
    stack("self_attn.v_proj", spec.key_size(), spec.hidden_size);
  } else if (projection == Projection::attention_output) {
    stack("self_attn.o_proj", spec.hidden_size, spec.query_size());
  } else if (projection == Projection::gate_up && fused) {
    stack("mlp.gate_up_proj", spec.up_size(), spec.hidden_size);
  } else if (projection == Projection::gate_up) {
    stack("mlp.gate_proj", spec.intermediate_size, spec.hidden_size);
    stack("mlp.up_proj", spec.intermediate_size, spec.hidden_size);
  } else {
    stack("mlp.down_proj", spec.hidden_size, spec.intermediate_size);
  }
  return modules;
}

std::vector<Module> layer_modules(const ModelSpec& spec, int layer) {
  std::vector<Module> modules;
  for (const Projection projection : kProjections) {
    for (const Module& module : projection_modules(spec, layer, projection)) modules.push_back(module);
  }
  return modules;
}

}  // namespace millrace
