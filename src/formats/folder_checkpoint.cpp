#include "formats/folder_checkpoint.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "base/json.h"
#include "formats/consolidated.h"
#include "formats/expert_stacks.h"
#include "formats/folder.h"
#include "formats/matrix_readers.h"
#include "formats/safetensors.h"

namespace millrace {
namespace {

// The last parts of tensors' names: those that hold a quantised matrix's codes, and those that come with them.
// Static scales for activations and the cache are not used, since both are scaled token by token.
constexpr std::array<std::string_view, 3> kCodeParts = {"qweight", "weight_packed", "q_weight"};
constexpr std::array<std::string_view, 29> kCompanionParts = {"qzeros",
                                                              "scales",
                                                              "g_idx",
                                                              "weight_scale",
                                                              "weight_scale_inv",
                                                              "weight_zero_point",
                                                              "weight_g_idx",
                                                              "weight_shape",
                                                              "q_groups",
                                                              "q_scale",
                                                              "q_scale_max",
                                                              "q_invperm",
                                                              "q_perm",
                                                              "q_group_map",
                                                              "input_scale",
                                                              "act_scale",
                                                              "activation_scale",
                                                              "input_zero_point",
                                                              "output_scale",
                                                              "k_scale",
                                                              "v_scale",
                                                              "kv_scale",
                                                              "prob_scale",
                                                              "k_zero_point",
                                                              "v_zero_point",
                                                              "q_zero_point",
                                                              "weight_scale_2",
                                                              "weight_global_scale",
                                                              "input_global_scale"};

std::pair<std::string, std::string> module_and_part(const std::string& name) {
  const size_t dot = name.rfind('.');
  if (dot == std::string::npos) return {"", name};
  return {name.substr(0, dot), name.substr(dot + 1)};
}

class FolderCheckpoint final : public Checkpoint {
 public:
  FolderCheckpoint(std::filesystem::path folder, int threads)
      : folder_(std::move(folder)),
        config_(read_json_file(folder_ / "config.json")),
        quant_(read_quant_config(config_, folder_)),
        workers_(threads) {}

  const Json& config() const override { return config_; }
  std::string quantization() const override { return quant_.name; }
  bool asks_for_int8_activations() const override { return quant_.int8_activations; }

  std::optional<Bytes> file(const std::string& name) const override {
    if (!file_exists(folder_ / name)) return std::nullopt;
    return map_file(folder_ / name);
  }

  std::vector<std::string> names() const override {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : tensors().all()) {
      const auto [module, part] = module_and_part(name);
      if (const std::optional<std::string> listed = listed_stack_name(name)) {
        if (!listed->empty()) names.push_back(*listed);
      } else if (std::ranges::count(kCodeParts, part) != 0) {
        names.push_back(module + ".weight");
      } else if (quant_.method == QuantMethod::none || !is_companion(module, part, tensor)) {
        names.push_back(name);
      }
    }
    return names;
  }

  Weight matrix(const std::string& name, int rows, int cols) const override {
    const StoredMatrix stored{tensors(), quant_, workers_, module_and_part(name).first, rows, cols};
    const QuantMethod method = quant_.method;
    if (stored.find("qweight") != nullptr && method == QuantMethod::awq) return read_awq(stored);
    if (stored.find("qweight") != nullptr && method == QuantMethod::gptq) return read_gptq(stored);
    if (stored.find("q_weight") != nullptr && method == QuantMethod::exl2) return read_exl2(stored);
    const bool compressed = method == QuantMethod::compressed_tensors;
    if (const StoredTensor* packed = compressed ? stored.find("weight_packed") : nullptr)
      return packed->type == "U8" ? read_fp4(stored, *packed) : read_compressed_int(stored);
    for (const std::string_view part : kCodeParts) {
      if (const StoredTensor* codes = stored.find(part)) codes->reject("{}", kUndeclared);
    }

    const StoredTensor& tensor = tensors().at(name);
    if (is_interleaved(tensor) && !tensor.float_type())
      tensor.reject("is quantised in Mistral's own format, which is not read");
    if (tensor.type == "F8_E4M3" && (compressed || method == QuantMethod::fp8 || method == QuantMethod::modelopt))
      return read_fp8(stored);
    if (tensor.type == "U8" && method == QuantMethod::modelopt) return read_fp4(stored, tensor);
    if (tensor.type == "I8" && compressed) return read_compressed_int(stored);
    const std::optional<DType> dtype = tensor.float_type();
    if (!dtype)
      tensor.reject("has the type {}, which is not supported or is not what the config declares", tensor.type);
    tensor.expect_shape({rows, cols});
    if (is_interleaved(tensor)) return without_interleaving(tensor, *dtype, head_dim());
    return dense_weight(rows, cols, *dtype, tensor.aligned(dtype_size(*dtype)));
  }

  Weight stack(const std::string& name, int count, int rows, int cols) const override {
    return read_stack({tensors(), quant_, workers_, module_and_part(name).first, rows, cols}, count,
                      config_.value("model_type", Json()) == "gpt_oss");
  }

  std::vector<float> vector(const std::string& name, int size) const override {
    const std::string of_experts = module_and_part(name).first + "_bias";
    const bool is_of_experts = listed_stack_name(of_experts) == name;
    const StoredTensor& tensor = tensors().at(is_of_experts ? of_experts : name);
    if (is_of_experts && tensor.count() == size) return tensor.floats();
    std::vector<float> values = tensor.floats();
    // EXL2 repeats a norm of the heads for each of them.
    const bool is_repeated = tensor.shape.size() == 2 && tensor.shape[0] > 0 && tensor.shape[1] == size &&
                             name.ends_with("_norm.weight") &&
                             std::equal(values.begin() + size, values.end(), values.begin());
    const bool is_convolution = name.ends_with("conv1d.weight") && tensor.shape.size() == 3 && tensor.shape[1] == 1 &&
                                std::ssize(values) == size;
    if (!is_repeated && !is_convolution) tensor.expect_shape({size});
    values.resize(size);
    return values;
  }

  TensorTable tensors_of(const std::string& file) const override { return read_safetensors(folder_ / file); }

 private:
  static constexpr std::string_view kUndeclared = "is quantised in a way that config.json does not declare";

  const TensorTable& tensors() const {
    const std::scoped_lock lock(mutex_);
    if (!tensors_) tensors_ = read_safetensors_folder(folder_);
    return *tensors_;
  }

  // The config has been checked by the time that weights are read.
  int head_dim() const {
    const Json stated = config_.value("head_dim", Json());
    return stated.is_number() ? stated.get<int>()
                              : config_.value("hidden_size", 0) / std::max(config_.value("num_attention_heads", 1), 1);
  }

  bool is_companion(const std::string& module, const std::string& part, const StoredTensor& tensor) const {
    if (part != "bias") return std::ranges::count(kCompanionParts, part) != 0;
    // AutoGPTQ writes a bias of zeros for a matrix that has none.
    return tensors().find(module + ".qweight") != nullptr &&
           std::ranges::all_of(tensor.floats(), [](float value) { return value == 0; });
  }

  std::filesystem::path folder_;
  Json config_;
  QuantConfig quant_;
  RowWorkers workers_;
  mutable std::mutex mutex_;
  mutable std::optional<TensorTable> tensors_;
};

}  // namespace

std::unique_ptr<Checkpoint> open_folder_checkpoint(const std::filesystem::path& folder, int threads) {
  if (!file_exists(folder / "config.json")) {
    for (const std::string& name : file_names(folder)) {
      if (name.ends_with(".gguf")) fail("{} has no config.json; to use GGUF, name the file: {}", folder.string(), name);
      if (name == "adapter_config.json") fail("{} is an adapter: give it to --lora-modules", folder.string());
    }
    fail("{} is not a model folder: it has no config.json", folder.string());
  }
  return std::make_unique<FolderCheckpoint>(folder, threads);
}

}  // namespace millrace
