#include "model/pooling_spec.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/model_files.h"
#include "formats/checkpoint.h"
#include "formats/stored_tensor.h"
#include "model/config_reader.h"
#include "model/model_spec.h"

namespace millrace {
namespace {

constexpr int kMostClasses = 1 << 16;

std::string last_name(const std::string& dotted) { return dotted.substr(dotted.rfind('.') + 1); }

class SentenceModules {
 public:
  SentenceModules(const Checkpoint& checkpoint, ModelSpec& spec)
      : checkpoint_(checkpoint), spec_(spec), pooled_(spec.pooling) {}

  void read() {
    const Json modules = file("modules.json");
    // An encoder's tokenizer may know of a shorter limit than its positions have.
    if (spec_.encoder || !modules.is_null()) read_limit();
    if (modules.is_null()) return;
    if (!modules.is_array()) fail("modules.json must be a list of modules");
    spec_.has_head = false;
    for (const Json& module : modules) add(ConfigReader(module, "modules.json"), &module == &modules.front());
    if (pooled_.role == ModelRole::chat || !pooled_.pooling) fail("modules.json has no Pooling module");
    if (pooled_.role == ModelRole::embedder) {
      pooled_.normalizes = !pooled_.head.empty() && pooled_.head.back().curve == HeadCurve::unit_length;
      if (pooled_.normalizes) pooled_.head.pop_back();
    }
    read_prompts();
  }

 private:
  Json file(const std::string& name) const {
    const std::optional<Bytes> bytes = checkpoint_.file(name);
    return bytes ? parse_json(bytes->text(), name) : Json();
  }

  void read_limit() {
    const Json own = file("sentence_bert_config.json");
    const Json tokenizer = file("tokenizer_config.json");
    const double usual =
        ConfigReader(tokenizer, "tokenizer_config.json").positive("model_max_length", spec_.max_context);
    const double limit = ConfigReader(own, "sentence_bert_config.json").positive("max_seq_length", usual);
    spec_.pooled_context = static_cast<int>(std::clamp<double>(limit, 1, spec_.max_context));
  }

  void add(const ConfigReader& module, bool is_first) {
    const std::string type = module.text("type");
    const std::string kind = type.starts_with("sentence_transformers.") ? last_name(type) : "";
    const std::string folder = module.text("path", "");
    if (is_first && kind == "Transformer" && folder.empty()) return read_transformer();

    const std::string name = folder + "/config.json";
    const Json settings = is_module_file(name) ? file(name) : Json();
    const ConfigReader config(settings, printable(name));
    const bool is_open = !is_first && !has_pooled_ && pooled_.head.empty();
    const bool has_vector = has_pooled_ && pooled_.role == ModelRole::embedder;
    if (kind == "Pooling" && is_open) {
      read_pooling(config);
    } else if (kind == "LogitScore" && is_open && !spec_.encoder && spec_.logit_soft_cap == 0) {
      read_scored_tokens(config);
    } else if ((kind == "Dense" || kind == "Normalize") && has_vector) {
      for (const char* key : {"module_input_name", "module_output_name"}) {
        if (config.text(key, "sentence_embedding") != "sentence_embedding") config.reject(key, "sentence_embedding");
      }
      pooled_.head.push_back(kind == "Dense" ? read_dense(config, folder) : HeadLayer{.curve = HeadCurve::unit_length});
    } else {
      fail(
          "modules.json: the module {} is not supported here. Millrace runs a Transformer in the folder itself, then "
          "Pooling with Dense and Normalize, or LogitScore",
          printable(type));
    }
    has_pooled_ = true;
  }

  void read_transformer() {
    const Json settings = file("sentence_bert_config.json");
    const ConfigReader config(settings, "sentence_bert_config.json");
    for (const char* key : {"query_length", "document_length", "query_expansion"}) {
      if (config.find(key) != nullptr) fail("{}: {} is not supported", config.where(), key);
    }
    pooled_.lowers_case = config.flag("do_lower_case", false);
    pooled_.uses_chat_template = config.child("modality_config").find("message") != nullptr;
    const Json* processing = config.find("processing_kwargs");
    if (processing == nullptr || processing->empty()) return;
    pooled_.adds_generation_prompt =
        config.child("processing_kwargs").child("chat_template").flag("add_generation_prompt", false);
    if (*processing != Json{{"chat_template", {{"add_generation_prompt", pooled_.adds_generation_prompt}}}})
      config.reject("processing_kwargs", "no more than the chat template's add_generation_prompt");
  }

  // The mode is a name, or in older folders a switch for each.
  void read_pooling(const ConfigReader& config) {
    std::vector<Json> modes;
    if (const Json* named = config.find("pooling_mode")) {
      modes.assign(named->begin(), named->end());
    } else {
      for (const auto& [key, mode] : {std::pair("cls_token", "cls"),
                                      {"mean_tokens", "mean"},
                                      {"max_tokens", "max"},
                                      {"mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
                                      {"weightedmean_tokens", "weightedmean"},
                                      {"lasttoken", "lasttoken"}}) {
        if (config.flag(std::string("pooling_mode_") + key, false)) modes.emplace_back(mode);
      }
    }
    if (modes.size() != 1 || (modes[0] != "cls" && modes[0] != "mean" && modes[0] != "lasttoken")) {
      fail("{}: the pooling must be one of cls, mean and lasttoken, but is {}", config.where(),
           modes.empty() ? "missing" : printable(dump_json(modes)));
    }
    pooled_.role = ModelRole::embedder;
    pooled_.pooling = modes[0] == "cls" ? Pooling::cls : modes[0] == "mean" ? Pooling::mean : Pooling::last;
    pooled_.pools_prompt = config.flag("include_prompt", true);
  }

  void read_scored_tokens(const ConfigReader& config) {
    for (const std::string key : {"true_token_id", "false_token_id"}) {
      if (key == "false_token_id" && config.find(key) == nullptr) continue;
      if (pooled_.scored_tokens.emplace_back(config.count(key)) >= spec_.vocab_size) config.reject(key, "a token id");
    }
    pooled_.role = ModelRole::scorer;
    pooled_.pooling = Pooling::last;
    pooled_.squash = Squash::sigmoid;
    pooled_.needs_pair = true;
  }

  static HeadLayer read_dense(const ConfigReader& config, const std::string& folder) {
    constexpr std::string_view kCurves[] = {"Identity", "Tanh", "ReLU", "GELU"};  // In the order of HeadCurve.
    const auto* curve = std::ranges::find(kCurves, last_name(config.text("activation_function", "Tanh")));
    if (curve == std::end(kCurves)) config.reject("activation_function", "Identity, Tanh, ReLU or GELU");
    if (config.flag("use_residual", false)) config.reject("use_residual", "false");
    return {folder + "/model.safetensors", "linear", config.bounded_size("out_features", 1 << 16),
            static_cast<HeadCurve>(curve - kCurves)};
  }

  void read_prompts() {
    const Json settings = file("config_sentence_transformers.json");
    const ConfigReader config(settings, "config_sentence_transformers.json");
    const ConfigReader prompts = config.child("prompts");
    if (const Json* named = config.find("prompts")) {
      for (const auto& [name, text] : named->items()) pooled_.prompts[name] = prompts.text(name, "");
    }
    if (config.find("default_prompt_name") != nullptr)
      pooled_.default_prompt = prompts.text(config.text("default_prompt_name"));
    if (config.find("truncate_dim") != nullptr) config.reject("truncate_dim", "absent: give --dimensions");
    pooled_.needs_pair |= config.text("model_type", "") == "CrossEncoder";
  }

  const Checkpoint& checkpoint_;
  ModelSpec& spec_;
  PoolingSpec& pooled_;
  bool has_pooled_ = false;
};

}  // namespace

std::string read_architecture(const ConfigReader& config) {
  const Json* classes = config.find("architectures");
  if (classes == nullptr || classes->empty()) return "";
  if (!classes->is_array() || !classes->front().is_string()) config.reject("architectures", "a list of names");
  return classes->front();
}

void read_classes(const ConfigReader& config, PoolingSpec& spec) {
  const ConfigReader names = config.child("id2label");
  const Json* listed = config.find("id2label");
  const size_t count = listed != nullptr ? listed->size() : config.bounded_size("num_labels", kMostClasses, 2);
  for (size_t id = 0; id < count; ++id)
    spec.labels.push_back(listed != nullptr ? names.text(std::to_string(id)) : "LABEL_" + std::to_string(id));
  if (count == 0 || count > kMostClasses || std::set(spec.labels.begin(), spec.labels.end()).size() < count)
    config.reject("id2label", "a different name for each class");
  const std::string problem = config.text("problem_type", "");
  spec.role = count == 1 ? ModelRole::scorer : ModelRole::classifier;
  spec.needs_pair = count == 1 && (config.mentions("sbert_ce_default_activation_function") ||
                                   config.mentions("sentence_transformers"));
  spec.squash = problem == "regression" && !spec.needs_pair             ? Squash::none
                : count == 1 || problem == "multi_label_classification" ? Squash::sigmoid
                                                                        : Squash::softmax;
  spec.normalizes = false;
}

void read_sentence_modules(const Checkpoint& checkpoint, ModelSpec& spec) { SentenceModules(checkpoint, spec).read(); }

}  // namespace millrace
