// Writes fp8 and int4 as compressed-tensors checkpoints: the schemes FP8_DYNAMIC and W4A16_ASYM.
#pragma once

#include <filesystem>
#include <span>

#include "quantize/calibration.h"
#include "quantize/source_model.h"
#include "weights/quantize.h"

namespace millrace {

// Makes `folder`. With an `activity` for each layer, int4 is calibrated.
void export_compressed_tensors(const SourceModel& source, Quantization format, std::span<const LayerActivity> activity,
                               const std::filesystem::path& folder, ThreadPool& pool);

}  // namespace millrace
