#include "hub/selection.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/json.h"
#include "base/model_files.h"

namespace millrace {
namespace {

using FileSet = std::set<std::string>;

constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kShardIndexFile = "model.safetensors.index.json";

constexpr std::array kCompanionFiles = {
    "generation_config.json", "quantize_config.json",  "quant_config.json", "tokenizer.json",
    "tokenizer.model",        "tokenizer_config.json", "added_tokens.json", "special_tokens_map.json",
    "chat_template.jinja",    "chat_template.json",    kToolTemplateFile,
};

// The end of an error message, for a repository that has GGUF files.
std::string gguf_hint(const std::string& repo, const FileSet& files) {
  std::string names;
  for (const std::string& file : files) {
    if (file.ends_with(".gguf")) names += (names.empty() ? "" : ", ") + file;
  }
  return names.empty() ? "" : ". Name one of its GGUF files, as " + repo + ":FILE, from: " + dump_json(names);
}

FileSet indexed_shards(const std::filesystem::path& index_path, const std::string& repo) {
  const Json index = read_json_file(index_path);
  const auto map = index.find("weight_map");
  if (map == index.end() || map->empty()) fail("{}: {} has no weight_map", repo, kShardIndexFile);
  FileSet shards;
  for (const Json& shard : *map) {
    if (!shard.is_string())
      fail("{}: the weight_map of {} holds something other than file names", repo, kShardIndexFile);
    shards.insert(shard.get<std::string>());
  }
  return shards;
}

// EXL2 and older GPTQ repositories choose their own names. Mistral's also hold a copy in their maker's own format.
FileSet freely_named_weights(const FileSet& files) {
  FileSet weights;
  for (const std::string& file : files) {
    if (file.ends_with(".safetensors") && file.find('/') == std::string::npos && !file.starts_with("consolidated") &&
        !file.starts_with("adapter_")) {
      weights.insert(file);
    }
  }
  return weights;
}

}  // namespace

bool is_same_gguf(std::string_view wanted, std::string_view file) {
  constexpr size_t kNumber = std::string_view("00001").size();
  constexpr size_t kTail = std::string_view("-of-00003.gguf").size();
  if (wanted.size() < kNumber + kTail || !wanted.substr(wanted.size() - kTail).starts_with("-of-"))
    return file == wanted;
  return file.size() == wanted.size() && file.ends_with(wanted.substr(wanted.size() - kTail)) &&
         file.starts_with(wanted.substr(0, wanted.size() - kTail - kNumber));
}

std::vector<std::string> select_files(const FileQuery& query, const FileSet& files,
                                      const std::function<std::filesystem::path(const std::string&)>& fetch) {
  std::vector<std::string> chosen;
  const auto require = [&](const std::string& file) {
    if (!files.contains(file)) fail("{} has no file {}{}", query.repo, dump_json(file), gguf_hint(query.repo, files));
    chosen.push_back(file);
  };
  if (query.wanted == Wanted::adapter) {
    require("adapter_config.json");
    require("adapter_model.safetensors");
    return chosen;
  }
  if (query.wanted == Wanted::gguf) {
    require(query.gguf_file);
    for (const std::string& file : files) {
      if (file != query.gguf_file && is_same_gguf(query.gguf_file, file)) chosen.push_back(file);
    }
    return chosen;
  }

  if (!files.contains("config.json") && files.contains("adapter_config.json")) {
    fail("{0} is an adapter. Give its base model, and --lora-modules NAME={0}", query.repo);
  }
  require("config.json");
  for (const char* file : kCompanionFiles) {
    if (files.contains(file)) chosen.emplace_back(file);
  }
  const bool has_tokenizer = files.contains("tokenizer.json") || files.contains("tokenizer.model");
  for (const char* file : {"vocab.json", "merges.txt"}) {
    if (!has_tokenizer && files.contains(file)) chosen.emplace_back(file);
  }
  for (const char* file : kLicenseFiles) {
    if (query.wanted == Wanted::model_with_licenses && files.contains(file)) chosen.emplace_back(file);
  }
  if (query.wanted == Wanted::model_without_weights) return chosen;

  FileSet weights = freely_named_weights(files);
  if (files.contains(kWeightsFile)) {
    weights = {kWeightsFile};
  } else if (files.contains(kShardIndexFile)) {
    chosen.emplace_back(kShardIndexFile);
    // Quantising tools copy the original's index along with its other small files.
    const FileSet shards = indexed_shards(fetch(kShardIndexFile), query.repo);
    const bool stale = std::ranges::none_of(shards, [&](const std::string& shard) { return files.contains(shard); });
    if (!stale || weights.empty()) weights = shards;
  }
  if (weights.empty()) {
    fail("{} has no safetensors weights; pickled ones (.bin, .pth) are not read{}", query.repo,
         gguf_hint(query.repo, files));
  }
  for (const std::string& file : weights) require(file);
  return chosen;
}

}  // namespace millrace
