// A model's config as GGUF metadata.
#pragma once

#include <string>
#include <vector>

#include "formats/gguf/file.h"
#include "quantize/gguf_keys.h"
#include "quantize/source_model.h"

namespace millrace {

std::string gguf_architecture(const ModelSpec& spec);

// Returns the tensors, by their GGUF names, that hold the rest of the RoPE settings.
std::vector<SourceVector> add_model_keys(const SourceModel& source, GgufKeys& keys);

// Throws, naming the setting, unless a reader of `file` would compute what `spec` does.
void check_describes(const GgufFile& file, const ModelSpec& spec);

}  // namespace millrace
