#include "table/readers/arrow_stream.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace millrace {
namespace {

constexpr size_t kArrowPrefixBytes = 8;  // A mark, and the size of the metadata.
constexpr uint8_t kRecordBatchHeader = 3;

// Fields of the FlatBuffers tables Message and RecordBatch.
constexpr int kHeaderTypeField = 1;
constexpr int kHeaderField = 2;
constexpr int kBodyLengthField = 3;
constexpr int kLengthField = 0;
constexpr int kBuffersField = 2;

std::string_view arrow_slice(std::string_view bytes, uint64_t at, uint64_t size) {
  if (at > bytes.size() || size > bytes.size() - at) fail("a batch of Arrow data is damaged");
  return bytes.substr(at, size);
}

template <typename T>
T arrow_number(std::string_view bytes, uint64_t at) {
  T value{};
  arrow_slice(bytes, at, sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
  return value;
}

struct FlatTable {
  std::string_view bytes;
  uint64_t at = 0;

  // 0 for a field that has its default value.
  uint64_t place_of(int field) const {
    const uint64_t layout = at - arrow_number<int32_t>(bytes, at);
    const uint64_t entry = 4 + uint64_t{2} * field;
    const uint16_t offset =
        entry < arrow_number<uint16_t>(bytes, layout) ? arrow_number<uint16_t>(bytes, layout + entry) : 0;
    return offset == 0 ? 0 : at + offset;
  }

  template <typename T>
  T number(int field) const {
    return place_of(field) == 0 ? 0 : arrow_number<T>(bytes, place_of(field));
  }

  uint64_t follow(int field) const { return place_of(field) + number<uint32_t>(field); }
};

FlatTable root_table(std::string_view metadata) { return {metadata, arrow_number<uint32_t>(metadata, 0)}; }

}  // namespace

ArrowMessage locate_arrow_message(const File& stream, uint64_t offset) {
  constexpr uint32_t kMostMetadataBytes = 16 << 20;
  const auto size = arrow_number<uint32_t>(stream.read(offset, kArrowPrefixBytes), 4);
  if (size == 0) return {offset, kArrowPrefixBytes};
  const std::string metadata = stream.read(offset + kArrowPrefixBytes, std::min(size, kMostMetadataBytes));
  const FlatTable message = root_table(metadata);
  const bool has_rows = message.number<uint8_t>(kHeaderTypeField) == kRecordBatchHeader;
  const ArrowMessage found{
      offset, kArrowPrefixBytes + size + message.number<uint32_t>(kBodyLengthField),
      has_rows ? FlatTable{metadata, message.follow(kHeaderField)}.number<uint32_t>(kLengthField) : 0};
  if (offset + found.size > stream.size()) fail("a batch of Arrow data is cut short");
  return found;
}

std::vector<std::optional<std::string_view>> read_arrow_row(std::string_view message, int64_t row) {
  const std::string_view metadata = arrow_slice(message, kArrowPrefixBytes, arrow_number<uint32_t>(message, 4));
  const std::string_view body = message.substr(kArrowPrefixBytes + metadata.size());
  const uint64_t list = FlatTable{metadata, root_table(metadata).follow(kHeaderField)}.follow(kBuffersField);
  const auto buffer = [&](uint64_t index) {
    const uint64_t entry = list + 4 + 16 * index;
    return arrow_slice(body, arrow_number<uint64_t>(metadata, entry), arrow_number<uint64_t>(metadata, entry + 8));
  };
  std::vector<std::optional<std::string_view>> values;
  // A column has three buffers: which values are there, where each starts, and their bytes.
  const uint64_t buffers = arrow_number<uint32_t>(metadata, list);
  values.reserve(std::min<uint64_t>(buffers, metadata.size()) / 3);
  for (uint64_t first = 0; first + 3 <= buffers; first += 3) {
    std::optional<std::string_view>& value = values.emplace_back();
    if (!buffer(first).empty() && (arrow_number<uint8_t>(buffer(first), row / 8) >> row % 8 & 1) == 0) continue;
    const auto start = arrow_number<uint32_t>(buffer(first + 1), 4 * row);
    value = arrow_slice(buffer(first + 2), start, arrow_number<uint32_t>(buffer(first + 1), 4 * row + 4) - start);
  }
  return values;
}

}  // namespace millrace
