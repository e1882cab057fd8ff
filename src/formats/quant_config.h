// What a folder's config says about how its matrices are quantised.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/json_fwd.h"

namespace millrace {

enum class QuantMethod { none, fp8, awq, gptq, compressed_tensors, exl2, modelopt, mxfp4 };

// One way in which the config allows an integer matrix to be stored. Matrices are matched to these by their shapes.
struct IntScheme {
  int bits = 4;
  int group = 0;  // 0: a whole row.
  bool symmetric = false;
  bool act_order = false;
};

struct QuantConfig {
  QuantMethod method = QuantMethod::none;
  std::string name = "none";  // For Checkpoint::quantization.
  std::vector<IntScheme> schemes;
  bool int8_activations = false;  // Every matrix was made to be multiplied in integers.

  int block_rows = 128;  // Of FP8 block scales.
  int block_cols = 128;

  bool zeros_minus_one = false;  // GPTQ v1.
  bool zeros_borrow = false;     // The one was taken from whole words, so a zero of 0 borrowed from its neighbour.
};

// From config.json's quantization_config, or from the separate files that older tools wrote. Throws, naming it, for
// a method or variant that is not supported.
QuantConfig read_quant_config(const Json& config, const std::filesystem::path& folder);

}  // namespace millrace
