#include "model/module_reader.h"

#include "formats/checkpoint.h"
#include "formats/stored_tensor.h"
#include "weights/random_weight.h"

namespace millrace {

ModuleReader::ModuleReader(const Checkpoint& checkpoint, std::optional<DType> random_dtype)
    : checkpoint_(checkpoint), random_dtype_(random_dtype) {
  if (random_dtype) return;
  for (std::string& name : checkpoint.names()) names_.insert(std::move(name));
}

bool ModuleReader::has(const std::string& module) const { return random_dtype_ || names_.contains(module + ".weight"); }

std::string ModuleReader::take(const std::string& name, const std::string& older_name) {
  return *used_.insert(names_.contains(older_name) ? older_name : name).first;
}

Weight ModuleReader::matrix(const std::string& module, int rows, int cols) {
  if (random_dtype_) return random_weight(dummy_format("none", *random_dtype_, {module, cols}), rows, cols, ++seed_);
  return checkpoint_.matrix(take(module + ".weight"), rows, cols);
}

std::vector<float> ModuleReader::floats(const std::string& module, int rows, int cols) {
  const Weight weight = matrix(module, rows, cols);
  std::vector<float> values(static_cast<size_t>(rows) * cols);
  for (int row = 0; row < rows; ++row)
    decode_row(weight, row, std::span(values).subspan(static_cast<size_t>(row) * cols, cols));
  return values;
}

// The first BERT checkpoints have TensorFlow's names for a norm's two vectors.
std::vector<float> ModuleReader::norm(const std::string& module, int size) {
  return random_dtype_ ? std::vector<float>(size, 1)
                       : checkpoint_.vector(take(module + ".weight", module + ".gamma"), size);
}

std::vector<float> ModuleReader::bias(const std::string& module, int size, bool is_optional) {
  const std::string name = take(module + ".bias", module + ".beta");
  if (is_optional && !names_.contains(name)) return {};
  return random_dtype_ ? floats(module, 1, size) : checkpoint_.vector(name, size);
}

void ModuleReader::check_all_used(const std::string& prefix) const {
  for (const std::string& name : names_) {
    if (!name.starts_with(prefix) || used_.contains(name)) continue;
    fail(
        "the checkpoint holds {}, which its config.json has no place for. Check that the config belongs to these "
        "weights",
        printable(name));
  }
}

}  // namespace millrace
