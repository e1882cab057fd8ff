// A GGUF file, presented as the Hugging Face folder that it was converted from.
#pragma once

#include "formats/checkpoint.h"

namespace millrace {

std::unique_ptr<Checkpoint> open_gguf_checkpoint(const std::filesystem::path& path, int threads);

}  // namespace millrace
