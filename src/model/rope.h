// Rotary position embeddings: from either spelling of a config to frequencies.
#pragma once

#include <vector>

#include "model/config_reader.h"
#include "model/family.h"

namespace millrace {

struct Rope {
  std::vector<std::vector<float>> frequencies;  // [sets, head_dim / 2]
  float scale = 1;                              // Of cos and sin.
  int long_from = 0;                            // As ModelSpec::long_rope_from.
  int context = 0;                              // The longest sequence that the scaling is meant for.

  bool operator==(const Rope&) const = default;
};

Rope read_rope(const ConfigReader& config, const Family& family, int head_dim);

}  // namespace millrace
