#include "quantize/safetensors_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "base/arithmetic.h"
#include "base/json.h"
#include "quantize/staged_output.h"

namespace millrace {
namespace {

// A shard's name holds the number of shards, which is known only at the end.
std::string provisional_shard_name(size_t index) { return fmt::format("shard-{}", index); }

}  // namespace

void SafetensorsWriter::add(std::vector<StoredTensor> tensors) {
  uint64_t bytes = 0;
  for (const StoredTensor& tensor : tensors) bytes += tensor.data.size();
  if (!pending_.empty() && pending_bytes_ + bytes > shard_bytes_) write_shard();
  for (StoredTensor& tensor : tensors) pending_.push_back(std::move(tensor));
  pending_bytes_ += bytes;
}

void SafetensorsWriter::write_shard() {
  // The format allows no gaps, so the widest types go first to keep every tensor aligned.
  std::ranges::stable_sort(pending_, std::greater(),
                           [](const StoredTensor& tensor) { return tensor.data.size() / tensor.count(); });
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  uint64_t offset = 0;
  for (const StoredTensor& tensor : pending_) {
    const uint64_t end = offset + tensor.data.size();
    header[tensor.name] = {{"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = dump_json(header);
  text.resize(round_up<size_t>(text.size(), 8), ' ');

  OutputFile file(folder_ / provisional_shard_name(shards_.size()));
  file.append(Bytes(std::vector<uint64_t>{text.size()}).text());
  file.append(text);
  std::vector<std::string>& names = shards_.emplace_back();
  for (const StoredTensor& tensor : pending_) {
    file.append(tensor.data.text());
    names.push_back(tensor.name);
  }
  file.sync();
  pending_.clear();
  total_bytes_ += std::exchange(pending_bytes_, 0);
}

void SafetensorsWriter::finish() {
  write_shard();
  Json index = {{"metadata", {{"total_size", total_bytes_}}}};
  for (size_t i = 0; i < shards_.size(); ++i) {
    const std::string file = shards_.size() == 1
                                 ? "model.safetensors"
                                 : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards_.size());
    std::filesystem::rename(folder_ / provisional_shard_name(i), folder_ / file);
    for (const std::string& name : shards_[i]) index["weight_map"][name] = file;
  }
  if (shards_.size() > 1) write_whole_file(folder_ / "model.safetensors.index.json", dump_json(index, 2) + "\n");
}

}  // namespace millrace
