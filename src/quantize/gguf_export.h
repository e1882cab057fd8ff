// Writes q8_0 and q4_0 as a GGUF file that llama.cpp reads.
#pragma once

#include <filesystem>

#include "quantize/source_model.h"
#include "weights/quantize.h"

namespace millrace {

// Every matrix gets `format` but the output head, which is Q8_0 in both. Vectors stay FP32.
void export_gguf(const SourceModel& source, Quantization format, const std::filesystem::path& path, ThreadPool& pool);

}  // namespace millrace
