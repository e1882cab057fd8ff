// `millrace quantize`: writes a 16-bit model once in a smaller format that other engines read too.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "weights/quantize.h"

namespace millrace {

struct QuantizeOptions {
  Quantization format = Quantization::int4;
  std::filesystem::path output;  // A folder for fp8 and int4, a GGUF file for q8_0 and q4_0. It must not exist.
  std::optional<std::string> calibration;  // For int4: UTF-8 text like what the model will read.
  int calibration_tokens = 16384;
  int threads = 0;
};

// `output` appears whole or not at all. Returns its size in bytes.
uint64_t quantize_model(const std::filesystem::path& model, const QuantizeOptions& options);

}  // namespace millrace
