// A model's tokenizer and chat template as GGUF metadata.
#pragma once

#include "quantize/gguf_keys.h"
#include "quantize/source_model.h"

namespace millrace {

// Throws if the tokenizer splits text in a way that llama.cpp has no name for here.
void add_tokenizer_keys(const SourceModel& source, GgufKeys& keys);

}  // namespace millrace
