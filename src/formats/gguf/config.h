// A GGUF file's metadata as the configs of a Hugging Face folder.
#pragma once

#include "base/json_fwd.h"
#include "formats/gguf/file.h"

namespace millrace {

// RoPE divisors that the file holds as a tensor become rope_scaling {"rope_type": "divisors", "factors": [...]}.
Json gguf_model_config(const GgufFile& file);

Json gguf_generation_config(const GgufMetadata& metadata);

}  // namespace millrace
