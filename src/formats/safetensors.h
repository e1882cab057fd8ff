// Reads the headers of safetensors files. The tensors' bytes stay in the mapped files.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "formats/stored_tensor.h"

namespace millrace {

TensorTable read_safetensors(const std::filesystem::path& file);

// A model folder's weights: model.safetensors, or the shards that its index lists, or else the files that a
// quantising tool named in its own way.
std::set<std::string> weight_files(const std::filesystem::path& folder);
TensorTable read_safetensors_folder(const std::filesystem::path& folder);

}  // namespace millrace
