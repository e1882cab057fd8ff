#include "formats/quant_config.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/json.h"
#include "formats/folder.h"
#include "formats/stored_tensor.h"

namespace millrace {
namespace {

// One object of a quantisation config. A null value counts as absent.
class QuantSettings {
 public:
  QuantSettings(const Json& object, std::string where) : object_(object), where_(std::move(where)) {
    if (!object.is_object()) fail("{} must be a JSON object", where_);
  }

  const Json* find(const std::string& key) const {
    const auto found = object_.find(key);
    return found == object_.end() || found->is_null() || found->empty() ? nullptr : &*found;
  }

  QuantSettings child(const std::string& key) const {
    if (find(key) == nullptr) fail("{} has no \"{}\"", where_, printable(key));
    return {*find(key), where_ + "." + printable(key)};
  }

  std::vector<QuantSettings> children(const std::string& key) const {
    const QuantSettings parent = child(key);
    std::vector<QuantSettings> all;
    for (const auto& [name, value] : parent.object_.get_ref<const Json::object_t&>()) {
      all.emplace_back(value, parent.where_ + "." + printable(name));
    }
    return all;
  }

  int integer(const std::string& key, int fallback) const {
    const Json* value = find(key);
    if (value != nullptr && (!value->is_number_integer() || *value < -1 || *value > 1 << 24)) refuse(key, "a size");
    return value == nullptr ? fallback : value->get<int>();
  }

  bool flag(const std::string& key, bool fallback) const {
    const Json* value = find(key);
    if (value != nullptr && !value->is_boolean()) refuse(key, "true or false");
    return value == nullptr ? fallback : value->get<bool>();
  }

  // In lower case, since tools differ.
  std::string word(const std::string& key, const std::string& fallback) const {
    const Json* value = find(key);
    if (value != nullptr && !value->is_string()) refuse(key, "a string");
    std::string text = value == nullptr ? fallback : value->get<std::string>();
    for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return text;
  }

  [[noreturn]] void refuse(const std::string& key, std::string_view supported) const {
    const Json* value = find(key);
    fail("{}: \"{}\" is {}, which is not supported; expected {}", where_, key,
         value == nullptr ? "absent" : printable(dump_json(*value)), supported);
  }

 private:
  const Json& object_;
  std::string where_;
};

void read_block_size(const QuantSettings& settings, const std::string& key, QuantConfig& config) {
  const Json* size = settings.find(key);
  if (size == nullptr) return;
  const auto valid = [](const Json& side) { return side.is_number_integer() && side > 0 && side <= 1 << 24; };
  if (!size->is_array() || size->size() != 2 || !std::ranges::all_of(*size, valid)) settings.refuse(key, "two sizes");
  config.block_rows = size->front().get<int>();
  config.block_cols = size->back().get<int>();
}

QuantConfig awq_config(const QuantSettings& settings) {
  if (settings.word("version", "gemm") != "gemm") settings.refuse("version", "\"gemm\"");
  if (settings.word("format", "gemm") != "gemm") settings.refuse("format", "\"gemm\"");
  if (settings.word("backend", "") == "llm-awq") settings.refuse("backend", "\"autoawq\"");
  if (settings.integer("bits", settings.integer("w_bit", 4)) != 4) settings.refuse("bits", "4");
  const int group = settings.integer("group_size", settings.integer("q_group_size", 128));
  return {QuantMethod::awq, "awq", {{4, std::max(group, 0)}}};
}

IntScheme gptq_scheme(const QuantSettings& settings, const IntScheme& base) {
  const int bits = settings.integer("bits", base.bits);
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8) settings.refuse("bits", "2, 3, 4 or 8");
  return {bits, std::max(settings.integer("group_size", base.group), 0), settings.flag("sym", base.symmetric),
          settings.flag("desc_act", base.act_order)};
}

QuantConfig gptq_config(const QuantSettings& settings) {
  const std::string key = settings.find("checkpoint_format") != nullptr ? "checkpoint_format" : "format";
  const std::string format = settings.word(key, "gptq");
  if (format != "gptq" && format != "gptq_v2") settings.refuse(key, R"("gptq" or "gptq_v2")");
  if (settings.flag("is_marlin_format", false)) settings.refuse("is_marlin_format", "false");
  if (settings.find("rotation") != nullptr) settings.refuse("rotation", "none");
  if (settings.find("adapter") != nullptr) settings.refuse("adapter", "none");

  QuantConfig config{QuantMethod::gptq, "gptq", {gptq_scheme(settings, {0, 128})}};
  if (settings.find("dynamic") != nullptr) {
    for (const QuantSettings& rule : settings.children("dynamic")) {
      config.schemes.push_back(gptq_scheme(rule, config.schemes.front()));
    }
  }
  const Json* meta = settings.find("meta");
  config.zeros_minus_one = format == "gptq";
  config.zeros_borrow = meta != nullptr && dump_json(*meta).find("gptqmodel") != std::string::npos;
  return config;
}

void add_compressed_scheme(const QuantSettings& weights, QuantConfig& config) {
  const int bits = weights.integer("num_bits", 8);
  const bool symmetric = weights.flag("symmetric", true);
  const std::string type = weights.word("type", "int");
  if (type == "float") {
    if (bits != 4 && bits != 8) weights.refuse("num_bits", "4 or 8");
    if (bits == 4) config.name = weights.integer("group_size", 16) == 16 ? "nvfp4" : "mxfp4";
    if (!symmetric) weights.refuse("symmetric", "true for the type \"float\"");
    read_block_size(weights, "block_structure", config);
    return;
  }
  if (type != "int") weights.refuse("type", R"("int" or "float")");
  if (bits != 4 && bits != 8) weights.refuse("num_bits", "4 or 8");
  const Json* order = weights.find("actorder");
  const bool act_order = order != nullptr && (*order == true || *order == "group" || *order == "dynamic");
  config.schemes.push_back({bits, std::max(weights.integer("group_size", 0), 0), symmetric, act_order});
}

QuantConfig compressed_tensors_config(const QuantSettings& settings) {
  if (settings.find("transform_config") != nullptr) settings.refuse("transform_config", "none");
  if (settings.find("sparsity_config") != nullptr) {
    const QuantSettings sparsity = settings.child("sparsity_config");
    if (sparsity.word("format", "dense") != "dense") sparsity.refuse("format", "\"dense\"");
  }
  if (settings.word("format", "").starts_with("marlin")) settings.refuse("format", "\"pack-quantized\"");
  QuantConfig config{QuantMethod::compressed_tensors};
  if (settings.find("config_groups") == nullptr) return config;
  const auto groups = settings.children("config_groups");
  config.int8_activations = !groups.empty() && std::ranges::all_of(groups, [](const QuantSettings& group) {
    return group.find("weights") != nullptr && group.find("input_activations") != nullptr &&
           group.child("input_activations").word("type", "int") == "int";
  });
  for (const QuantSettings& group : groups) {
    if (group.find("weights") == nullptr) continue;
    add_compressed_scheme(group.child("weights"), config);
    if (config.name.ends_with("fp4")) continue;
    config.name = config.schemes.empty() ? "fp8" : config.schemes.front().bits == 4 ? "int4" : "int8";
  }
  return config;
}

// A mixed checkpoint's tensors say which matrix is which.
QuantConfig modelopt_config(const QuantSettings& settings) {
  const std::string algorithm = settings.word("quant_algo", "");
  if (algorithm == "fp8" || algorithm == "fp8_per_channel_per_token") return {QuantMethod::modelopt, "fp8"};
  if (algorithm != "nvfp4" && algorithm != "w4a16_nvfp4" && algorithm != "mixed_precision")
    settings.refuse("quant_algo", "NVFP4, W4A16_NVFP4, FP8 or MIXED_PRECISION");
  return {QuantMethod::modelopt, "nvfp4"};
}

QuantConfig parse_quant_config(const QuantSettings& settings, const std::string& default_method) {
  const std::string method = settings.word("quant_method", default_method);
  if (method == "awq") return awq_config(settings);
  if (method == "gptq") return gptq_config(settings);
  if (method == "compressed-tensors") return compressed_tensors_config(settings);
  if (method == "exl2") return {QuantMethod::exl2, "exl2"};
  if (method == "modelopt") return modelopt_config(settings);
  if (method == "mxfp4") return {QuantMethod::mxfp4, "mxfp4"};
  if (method != "fp8") settings.refuse("quant_method", "fp8, awq, gptq, compressed-tensors, modelopt, mxfp4 or exl2");
  QuantConfig config{QuantMethod::fp8, "fp8"};
  read_block_size(settings, "weight_block_size", config);
  return config;
}

}  // namespace

QuantConfig read_quant_config(const Json& config, const std::filesystem::path& folder) {
  const QuantSettings top(config, (folder / "config.json").string());
  const std::filesystem::path modelopt = folder / "hf_quant_config.json";
  for (const char* key : {"quantization_config", "compression_config"}) {
    if (top.find(key) != nullptr) return parse_quant_config(top.child(key), file_exists(modelopt) ? "modelopt" : "");
  }
  if (file_exists(modelopt))
    return modelopt_config(QuantSettings(read_json_file(modelopt), modelopt.string()).child("quantization"));
  for (const auto& [name, method] : {std::pair("quantize_config.json", "gptq"), {"quant_config.json", "awq"}}) {
    const std::filesystem::path file = folder / name;
    if (file_exists(file)) return parse_quant_config({read_json_file(file), file.string()}, method);
  }
  // Early EXL2 checkpoints say nothing in their config; their weights are in output*.safetensors.
  const auto exl2_shard = [](auto& name) { return name.starts_with("output") && name.ends_with(".safetensors"); };
  if (std::ranges::any_of(file_names(folder), exl2_shard)) return {QuantMethod::exl2, "exl2"};
  return {};
}

}  // namespace millrace
