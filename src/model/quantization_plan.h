// What `--quantization` means for a given checkpoint.
#pragma once

#include <optional>
#include <string>

#include "weights/quantize.h"

namespace millrace {

struct QuantizationPlan {
  std::string name;                     // What the weights will be; "none" for plain ones.
  std::optional<Quantization> at_load;  // Set if plain matrices are to be quantised while loading.
};

// `stored` is Checkpoint::quantization(). Throws if the flag contradicts it.
QuantizationPlan plan_quantization(const std::string& flag, const std::string& stored, bool dummy_weights);

}  // namespace millrace
