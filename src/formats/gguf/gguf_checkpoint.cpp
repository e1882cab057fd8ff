#include "formats/gguf/gguf_checkpoint.h"

#include <mutex>
#include <utility>

#include "base/json.h"
#include "base/model_files.h"
#include "formats/gguf/blocks.h"
#include "formats/gguf/config.h"
#include "formats/gguf/conventions.h"
#include "formats/gguf/vocabulary.h"

namespace millrace {
namespace {

Bytes owned_text(const std::string& text) { return Bytes(std::vector<char>(text.begin(), text.end())); }

class GgufCheckpoint final : public Checkpoint {
 public:
  GgufCheckpoint(const std::filesystem::path& path, int threads)
      : file_(read_gguf(path)),
        config_(gguf_model_config(file_)),
        conventions_(*file_.metadata.text("general.architecture"), config_["head_dim"].get<size_t>()),
        workers_(threads) {
    if (file_.metadata.texts("tokenizer.ggml.tokens").empty()) return;
    vocabulary_.emplace(file_.metadata);
    config_["eos_token_id"] = vocabulary_->stop_tokens();
  }

  const Json& config() const override { return config_; }
  std::string quantization() const override { return "gguf"; }

  std::optional<Bytes> file(const std::string& name) const override {
    const std::scoped_lock lock(mutex_);
    auto found = made_files_.find(name);
    if (found == made_files_.end()) found = made_files_.emplace(name, make_file(name)).first;
    return found->second;
  }

  std::vector<std::string> names() const override {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : file_.tensors.all()) {
      if (name == kGgufRopeDivisors || name == kGgufShortFactors || name == kGgufLongFactors) continue;
      std::optional<std::string> plain = conventions_.plain_name(name);
      if (!plain) tensor.reject("has no place in a model of this architecture");
      names.push_back(std::move(*plain));
    }
    return names;
  }

  Weight matrix(const std::string& name, int rows, int cols) const override {
    const StoredTensor& tensor = stored(name, {rows, cols});
    if (!conventions_.interleaves(tensor.name)) return read_ggml_matrix(tensor, {}, workers_);
    return read_ggml_matrix(tensor, [this](size_t row) { return conventions_.interleaved_row(row); }, workers_);
  }

  std::vector<float> vector(const std::string& name, int size) const override {
    const StoredTensor& tensor = stored(name, {size});
    const std::vector<float> in_file = tensor.floats();
    const bool interleaved = conventions_.interleaves(tensor.name);
    const float added = conventions_.added(tensor.name);
    std::vector<float> values(size);
    for (int i = 0; i < size; ++i) values[i] = in_file[interleaved ? conventions_.interleaved_row(i) : i] - added;
    return values;
  }

 private:
  const StoredTensor& stored(const std::string& name, const Shape& shape) const {
    const StoredTensor& tensor = file_.tensors.at(conventions_.gguf_name(name).value_or(name));
    tensor.expect_shape(shape);
    if (conventions_.interleaves(tensor.name) && shape.front() % config_["head_dim"].get<int>() != 0) {
      tensor.reject("does not hold whole heads");
    }
    return tensor;
  }

  std::optional<Bytes> make_file(const std::string& name) const {
    if (name == "config.json") return owned_text(dump_json(config_));
    if (name == "generation_config.json") return owned_text(dump_json(gguf_generation_config(file_.metadata)));
    if (!vocabulary_) return std::nullopt;
    if (name == "tokenizer_config.json") return owned_text(dump_json(vocabulary_->tokenizer_config()));
    if (name == kToolTemplateFile) {
      const std::optional<std::string_view> source = file_.metadata.text("tokenizer.chat_template.tool_use");
      return source ? std::optional(owned_text(std::string(*source))) : std::nullopt;
    }
    const bool byte_level = vocabulary_->is_byte_level();
    if (name == "tokenizer.json" && byte_level) return owned_text(dump_json(vocabulary_->tokenizer_json()));
    if (name == "tokenizer.model" && !byte_level) return owned_text(vocabulary_->sentencepiece_model());
    return std::nullopt;
  }

  GgufFile file_;
  Json config_;
  GgufConventions conventions_;
  RowWorkers workers_;
  std::optional<GgufVocabulary> vocabulary_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::optional<Bytes>> made_files_;
};

}  // namespace

std::unique_ptr<Checkpoint> open_gguf_checkpoint(const std::filesystem::path& path, int threads) {
  return std::make_unique<GgufCheckpoint>(path, threads);
}

}  // namespace millrace
