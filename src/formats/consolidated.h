// Mistral's own copy of a model's weights, which has other names and another order of the rows of Q and K.
#pragma once

#include <filesystem>

#include "formats/stored_tensor.h"
#include "weights/weight.h"

namespace millrace {

inline constexpr const char* kConsolidatedWeights = "consolidated.safetensors";

TensorTable with_plain_names(const TensorTable& tensors, const std::filesystem::path& file);

// Whether RoPE's pairs are neighbours in it. transformers has each head's first members, and then its second ones.
bool is_interleaved(const StoredTensor& tensor);
Weight without_interleaving(const StoredTensor& tensor, DType dtype, int head_dim);

}  // namespace millrace
