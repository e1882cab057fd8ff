#include "formats/safetensors.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "base/json.h"
#include "formats/consolidated.h"
#include "formats/folder.h"

namespace millrace {
namespace {

constexpr uint64_t kLargestHeader = 100'000'000;  // The format's own limit.

// 0 for a type that is unknown here, and that no reader will therefore accept.
int64_t safetensors_type_size(std::string_view type) {
  if (type == "F64" || type == "I64" || type == "U64") return 8;
  if (type == "F32" || type == "I32" || type == "U32") return 4;
  if (type == "F16" || type == "BF16" || type == "I16" || type == "U16") return 2;
  return type == "I8" || type == "U8" || type == "BOOL" || type.starts_with("F8_") ? 1 : 0;
}

Shape entry_integers(const StoredTensor& tensor, const Json& entry, const char* key) {
  const auto found = entry.find(key);
  if (found == entry.end() || !found->is_array()) tensor.reject("has no list \"{}\" in the header", key);
  Shape values;
  for (const Json& value : *found) {
    if (!value.is_number_unsigned() || value.get<int64_t>() < 0) tensor.reject("has an invalid \"{}\"", key);
    values.push_back(value.get<int64_t>());
  }
  return values;
}

StoredTensor parse_entry(const std::string& file, const std::string& name, const Json& entry, const Bytes& data) {
  StoredTensor tensor{file, name};
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string()) tensor.reject("has no \"dtype\" in the header");
  tensor.type = printable(type->get_ref<const std::string&>());
  tensor.shape = entry_integers(tensor, entry, "shape");
  const Shape offsets = entry_integers(tensor, entry, "data_offsets");
  const std::optional<int64_t> count = checked_count(tensor.shape);
  if (!count) tensor.reject("has an impossibly large shape");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) tensor.reject("has an invalid \"data_offsets\"");
  if (std::cmp_greater(offsets[1], data.size())) {
    tensor.reject("ends {} bytes past the end of the file, which is truncated: fetch it again",
                  offsets[1] - data.size());
  }
  const int64_t size = offsets[1] - offsets[0];
  if (const int64_t element = safetensors_type_size(tensor.type); element != 0 && size != *count * element) {
    tensor.reject("has {} bytes, but its type and shape need {}", size, *count * element);
  }
  tensor.data = data.slice(offsets[0], size);
  return tensor;
}

void add_safetensors(const std::filesystem::path& path, TensorTable& table) {
  const std::string file = path.string();
  const Bytes bytes = map_file(path);
  if (bytes.text().starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer and holds no weights: run `git lfs pull` in its folder", file);
  }
  uint64_t length = 0;
  if (bytes.size() >= sizeof(length)) std::memcpy(&length, bytes.data(), sizeof(length));
  if (length == 0 || length > kLargestHeader || length > bytes.size() - sizeof(length)) {
    fail("{} is truncated or is not a safetensors file: its header does not fit in its {} bytes", file, bytes.size());
  }
  const Json header = parse_json(bytes.text().substr(sizeof(length), length), "the header of " + file);
  if (!header.is_object()) fail("the header of {} is not a JSON object", file);

  const Bytes data = bytes.slice(sizeof(length) + length, bytes.size() - sizeof(length) - length);
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name != "__metadata__") tensors.push_back(parse_entry(file, name, entry, data));
  }
  expect_disjoint(tensors);
  // The format allows no byte outside a tensor. Two copies that were written into one file leave such bytes.
  size_t unused = data.size();
  for (const StoredTensor& tensor : tensors) unused -= tensor.data.size();
  if (unused > 0) fail("{} has {} bytes that belong to no tensor, so it is corrupt: fetch it again", file, unused);
  for (StoredTensor& tensor : tensors) table.add(std::move(tensor));
}

std::set<std::string> listed_shards(const std::filesystem::path& index_file) {
  const Json index = read_json_file(index_file);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object()) fail("{} has no \"weight_map\" object", index_file.string());
  std::set<std::string> shards;
  for (const auto& [name, shard] : map->get_ref<const Json::object_t&>()) {
    if (!shard.is_string() || shard.get_ref<const std::string&>().find('/') != std::string::npos) {
      fail("{}: the shard of tensor {} is not the name of a file in its folder", index_file.string(), printable(name));
    }
    shards.insert(shard.get<std::string>());
  }
  return shards;
}

// Mistral ships the same weights a second time, under other names, as consolidated.safetensors.
std::set<std::string> unlisted_shards(const std::filesystem::path& folder) {
  std::set<std::string> shards;
  for (const std::string& name : file_names(folder)) {
    const bool foreign = name.starts_with("consolidated") || name.starts_with("adapter_") || name.starts_with('.');
    if (name.ends_with(".safetensors") && !foreign) shards.insert(name);
  }
  return shards;
}

}  // namespace

std::set<std::string> weight_files(const std::filesystem::path& folder) {
  std::set<std::string> present = unlisted_shards(folder);
  if (present.contains("model.safetensors")) return {"model.safetensors"};
  if (present.empty() && file_exists(folder / kConsolidatedWeights)) return {kConsolidatedWeights};
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  if (!file_exists(index)) return present;
  std::set<std::string> listed = listed_shards(index);
  // Quantising tools copy the original's index along with its other small files.
  const bool stale =
      !present.empty() && std::ranges::none_of(listed, [&](auto& name) { return present.contains(name); });
  if (stale) return present;
  for (const std::string& shard : listed) {
    if (!file_exists(folder / shard)) fail("{} lists {}, which is missing: fetch it", index.string(), printable(shard));
  }
  return listed;
}

TensorTable read_safetensors(const std::filesystem::path& file) {
  TensorTable table(file.string());
  add_safetensors(file, table);
  return table;
}

TensorTable read_safetensors_folder(const std::filesystem::path& folder) {
  const std::set<std::string> files = weight_files(folder);
  if (files.empty()) {
    const bool pickled = std::ranges::any_of(file_names(folder), [](auto& name) { return name.ends_with(".bin"); });
    fail("{} has no weights: expected model.safetensors or its shards{}", folder.string(),
         pickled ? ". PyTorch's .bin files are not read: load and save the model with transformers" : "");
  }
  TensorTable table((files.size() == 1 ? folder / *files.begin() : folder).string());
  for (const std::string& file : files) add_safetensors(folder / file, table);
  return files.contains(kConsolidatedWeights) ? with_plain_names(table, folder / kConsolidatedWeights)
                                              : std::move(table);
}

}  // namespace millrace
