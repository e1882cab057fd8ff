// A model's files in any format, presented as a Hugging Face folder would be: its config, names and row order.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/json_fwd.h"
#include "weights/weight.h"

namespace millrace {

class TensorTable;

class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  virtual const Json& config() const = 0;  // config.json

  // A small file such as "tokenizer.json" or "generation_config.json". GGUF makes them from its metadata.
  virtual std::optional<Bytes> file(const std::string& name) const = 0;

  // What the weights are: "none", "fp8", "awq", "gptq", "int4", "int8", "nvfp4", "mxfp4", "exl2" or "gguf".
  virtual std::string quantization() const = 0;
  virtual bool asks_for_int8_activations() const { return false; }  // As W8A8 checkpoints do.

  // Every tensor, by the name it has in a plain checkpoint: a quantised matrix appears once, as "....weight".
  // So does a stack of experts' matrices, and their biases are "....bias".
  virtual std::vector<std::string> names() const = 0;

  // All three throw, naming file and tensor, if it is missing or has another shape. Safe to call from several threads.
  virtual Weight matrix(const std::string& name, int rows, int cols) const = 0;
  virtual Weight stack(const std::string& name, int count, int rows, int cols) const = 0;  // As [count * rows, cols].
  virtual std::vector<float> vector(const std::string& name, int size) const = 0;  // Or taps or experts' biases, flat.

  // A further safetensors file of a model's folder.
  virtual TensorTable tensors_of(const std::string& file) const;
};

// A folder or a GGUF file. Weights are not touched until names, matrix or vector is called, so a folder with only a
// config and a tokenizer opens. `threads` convert each matrix; 0 means default_thread_count().
std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& path, int threads = 0);

}  // namespace millrace
