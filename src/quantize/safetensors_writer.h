// Writes tensors as a Hugging Face folder holds them, with at most one shard in memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "formats/stored_tensor.h"

namespace millrace {

class SafetensorsWriter {
 public:
  explicit SafetensorsWriter(std::filesystem::path folder, uint64_t shard_bytes = uint64_t{1} << 30)
      : folder_(std::move(folder)), shard_bytes_(shard_bytes) {}

  // The tensors go into one shard, since loaders look for a matrix's scales beside its codes.
  void add(std::vector<StoredTensor> tensors);

  // Leaves model.safetensors, or numbered shards and their index.
  void finish();

 private:
  void write_shard();

  std::filesystem::path folder_;
  uint64_t shard_bytes_;
  std::vector<StoredTensor> pending_;
  uint64_t pending_bytes_ = 0;
  uint64_t total_bytes_ = 0;
  std::vector<std::vector<std::string>> shards_;  // The names in each.
};

}  // namespace millrace
