#include "formats/gguf/file.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "base/arithmetic.h"
#include "formats/folder.h"
#include "formats/gguf/blocks.h"

namespace millrace {
namespace {

constexpr uint64_t kMostGgufEntries = 1 << 16;  // Of keys, and of tensors.

struct GgufEntry {
  StoredTensor tensor;
  uint64_t offset = 0;
  uint64_t size = 0;
};

void check_gguf_version(GgufCursor& cursor) {
  const std::string& file = cursor.file();
  if (cursor.rest().starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer and holds no weights: run `git lfs pull` in its folder", file);
  }
  if (!cursor.rest().starts_with(kGgufMagic)) {
    fail("{} is not a GGUF file. A model in any other format is named by its folder", file);
  }
  cursor.take(kGgufMagic.size());
  const auto version = cursor.number<uint32_t>();
  if (version != 0 && version % (1 << 24) == 0) fail("{} is a big-endian GGUF file, which is not supported", file);
  if (version != 2 && version != 3) fail("{} has GGUF version {}; versions 2 and 3 are supported", file, version);
}

GgufEntry read_gguf_entry(GgufCursor& cursor) {
  GgufEntry entry;
  StoredTensor& tensor = entry.tensor;
  const std::string_view name = cursor.string();
  cursor.place = "tensor " + printable(name);
  if (name.size() > 255) cursor.reject("has too long a name");
  tensor = {cursor.file(), std::string(name)};

  const auto dimensions = cursor.number<uint32_t>();
  if (dimensions == 0 || dimensions > 4) tensor.reject("has {} dimensions: the file is corrupt", dimensions);
  for (uint32_t i = 0; i < dimensions; ++i) tensor.shape.insert(tensor.shape.begin(), cursor.number<int64_t>());
  if (!checked_count(tensor.shape)) tensor.reject("has an impossibly large shape: the file is corrupt");

  const auto id = cursor.number<uint32_t>();
  const GgmlType* type = find_ggml_type(id);
  tensor.type = type == nullptr ? fmt::format("number {}", id) : std::string(type->name);
  entry.offset = cursor.number<uint64_t>();
  if (type != nullptr && type->block_values != 0) {
    if (tensor.shape.back() % type->block_values != 0)
      tensor.reject("has rows that are not whole {} blocks", type->name);
    entry.size = tensor.count() / type->block_values * type->block_bytes;
  }
  return entry;
}

GgufFile read_gguf_part(const std::filesystem::path& path) {
  const std::string file = path.string();
  GgufFile part{map_file(path), {}, TensorTable(file)};
  GgufCursor cursor(part.bytes.text(), file);
  check_gguf_version(cursor);
  const auto tensor_count = cursor.number<uint64_t>();
  const auto key_count = cursor.number<uint64_t>();
  if (std::max(tensor_count, key_count) > kMostGgufEntries) cursor.reject("counts impossibly many entries");
  part.metadata = GgufMetadata(cursor, key_count);
  std::vector<GgufEntry> entries;
  while (entries.size() < tensor_count) entries.push_back(read_gguf_entry(cursor));  // The count may be a lie.

  const uint64_t alignment = part.metadata.integer("general.alignment").value_or(kGgufAlignment);
  if (!std::has_single_bit(alignment)) part.metadata.reject("general.alignment", "must be a power of two");
  const uint64_t start = std::min(round_up(part.bytes.size() - cursor.rest().size(), alignment), part.bytes.size());
  const uint64_t available = part.bytes.size() - start;
  std::vector<StoredTensor> tensors;
  for (auto& [tensor, offset, size] : entries) {
    if (offset > available || size > available - offset) {
      tensor.reject("ends past the end of the file, which is truncated: fetch it again");
    }
    if (offset % alignment != 0) tensor.reject("is not aligned: the file is corrupt");
    tensor.data = part.bytes.slice(start + offset, size);
    tensors.push_back(std::move(tensor));
  }
  expect_disjoint(tensors);
  for (StoredTensor& tensor : tensors) part.tensors.add(std::move(tensor));
  return part;
}

std::string split_suffix(int64_t index, int64_t count) { return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count); }

GgufFile read_numbered_part(const std::string& stem, int64_t index, int64_t count) {
  const std::string path = stem + split_suffix(index, count);
  if (!file_exists(path)) fail("{} is missing: a split model needs all its parts in one folder", path);
  GgufFile part = read_gguf_part(path);
  if (part.metadata.integer("split.no") != index || part.metadata.integer("split.count") != count) {
    fail("{} is not part {} of {}, as its name says", path, index + 1, count);
  }
  return part;
}

}  // namespace

GgufFile read_gguf(const std::filesystem::path& path) {
  GgufFile named = read_gguf_part(path);
  const int64_t count = named.metadata.integer("split.count").value_or(0);
  if (count <= 1) return named;

  std::string stem = path.string();
  const std::string suffix = split_suffix(named.metadata.integer("split.no").value_or(0), count);
  if (!stem.ends_with(suffix)) {
    fail("{} is one of {} parts, and the others can be found only if its name ends in {}", stem, count, suffix);
  }
  stem.resize(stem.size() - suffix.size());
  GgufFile whole = read_numbered_part(stem, 0, count);
  for (int64_t index = 1; index < count; ++index) {
    const GgufFile part = read_numbered_part(stem, index, count);
    for (const auto& [name, tensor] : part.tensors.all()) whole.tensors.add(tensor);
  }
  const int64_t found = std::ssize(whole.tensors.all());
  if (whole.metadata.integer("split.tensors.count").value_or(found) != found) {
    whole.metadata.reject("split.tensors.count", fmt::format("is not the {} tensors that the parts hold", found));
  }
  return whole;
}

}  // namespace millrace
