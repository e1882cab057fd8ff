// What `--quantization` and `--activations` mean for a given checkpoint.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "model/model.h"
#include "weights/quantize.h"

namespace millrace {

// A format as users see it, as in "int4+a8": the weights' name, and a mark where that does not imply int8 activations.
struct FormatLabel {
  std::string weights;
  bool marks_int8_activations = false;

  static FormatLabel parse(std::string_view text);
  std::string text() const;
  bool multiplies_in_int8() const { return marks_int8_activations || weights == "int8"; }
};

struct QuantizationPlan {
  std::string name;                     // What the weights will be; "none" for plain ones.
  std::optional<Quantization> at_load;  // Set if plain matrices are to be quantised while loading.
  bool int8_activations = false;        // For the matrices that are quantised.

  void choose_activations(const std::string& flag, bool wants_8_bits);  // Throws if they cannot apply.

  std::string label() const;  // A FormatLabel's text.

  // Whether Backend::pack does the quantising, since it differs by device or is faster there.
  bool is_left_to_device() const { return at_load == Quantization::fp8 || at_load == Quantization::int8; }

  // For the matrices of one multiply, as they reach Backend::pack.
  PackOptions packing(std::span<const Weight> parts) const;
};

// `stored` is Checkpoint::quantization(). Throws if the flag contradicts it.
QuantizationPlan plan_quantization(const std::string& flag, const std::string& stored, bool dummy_weights);
QuantizationPlan plan_quantization(const ModelOptions& options, const Checkpoint& checkpoint);

}  // namespace millrace
