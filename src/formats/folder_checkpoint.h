// A Hugging Face folder: config.json, safetensors files and the tokenizer's files.
#pragma once

#include "formats/checkpoint.h"

namespace millrace {

std::unique_ptr<Checkpoint> open_folder_checkpoint(const std::filesystem::path& folder, int threads);

}  // namespace millrace
