// A checkpoint's tensors by the names of PyTorch's modules, for encoders and heads.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "weights/weight.h"

namespace millrace {

class Checkpoint;

class ModuleReader {
 public:
  // With `random_dtype`, every module exists and has random weights. `checkpoint` must outlive the reader.
  ModuleReader(const Checkpoint& checkpoint, std::optional<DType> random_dtype);

  bool has(const std::string& module) const;
  Weight matrix(const std::string& module, int rows, int cols);
  std::vector<float> floats(const std::string& module, int rows, int cols);  // Of that matrix.
  std::vector<float> norm(const std::string& module, int size);
  std::vector<float> bias(const std::string& module, int size, bool is_optional);  // Empty if there is none.

  // Throws for a tensor under `prefix` that was never asked for: the config then describes another model.
  void check_all_used(const std::string& prefix) const;

 private:
  std::string take(const std::string& name, const std::string& older_name = {});

  const Checkpoint& checkpoint_;
  std::optional<DType> random_dtype_;
  std::set<std::string> names_;
  std::set<std::string> used_;
  uint64_t seed_ = 0;
};

}  // namespace millrace
