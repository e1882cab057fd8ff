// The GGUF container: a header of metadata and tensor descriptions, then the tensors' bytes.
#pragma once

#include <filesystem>

#include "formats/gguf/metadata.h"
#include "formats/stored_tensor.h"

namespace millrace {

struct GgufFile {
  Bytes bytes;  // What `metadata` points into.
  GgufMetadata metadata;
  TensorTable tensors;  // One of an unsupported type has no data.
};

// Any part of a split model brings in the others, which lie beside it; the metadata is then the first part's.
GgufFile read_gguf(const std::filesystem::path& path);

}  // namespace millrace
