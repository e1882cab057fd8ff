#include "formats/gguf/metadata.h"

#include <array>
#include <cmath>

#include "base/error.h"
#include "formats/stored_tensor.h"

namespace millrace {
namespace {

constexpr uint64_t kLongestGgufList = uint64_t{1} << 22;  // Far above any vocabulary or merge list.
constexpr std::array<uint64_t, 13> kGgufTypeSizes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

GgufType read_gguf_type(GgufCursor& cursor) {
  const auto type = cursor.number<uint32_t>();
  if (type >= kGgufTypeSizes.size()) cursor.reject("has the unknown value type " + std::to_string(type));
  return static_cast<GgufType>(type);
}

double read_gguf_number(GgufCursor& cursor, GgufType type) {
  switch (type) {
    case GgufType::i8:
      return cursor.number<int8_t>();
    case GgufType::u16:
      return cursor.number<uint16_t>();
    case GgufType::i16:
      return cursor.number<int16_t>();
    case GgufType::u32:
      return cursor.number<uint32_t>();
    case GgufType::i32:
      return cursor.number<int32_t>();
    case GgufType::u64:
      return static_cast<double>(cursor.number<uint64_t>());
    case GgufType::i64:
      return static_cast<double>(cursor.number<int64_t>());
    case GgufType::f32:
      return cursor.number<float>();
    case GgufType::f64:
      return cursor.number<double>();
    default:
      return cursor.number<uint8_t>();
  }
}

}  // namespace

std::string_view GgufCursor::take(uint64_t size) {
  if (size > rest_.size()) reject("runs past the end of the file");
  const std::string_view taken = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return taken;
}

void GgufCursor::reject(const std::string& problem) const {
  fail("{} is truncated or corrupt: {} {}", file_, place, problem);
}

GgufMetadata::GgufMetadata(GgufCursor& cursor, uint64_t count) : file_(cursor.file()) {
  for (uint64_t i = 0; i < count; ++i) {
    const std::string_view key = cursor.string();
    cursor.place = "the key " + printable(key);
    if (key.size() > UINT16_MAX) cursor.reject("is too long");
    if (!values_.emplace(key, read_value(cursor)).second) cursor.reject("appears twice");
  }
}

GgufMetadata::Value GgufMetadata::read_value(GgufCursor& cursor) {
  Value value{read_gguf_type(cursor)};
  if (value.type == GgufType::array) {
    value = {read_gguf_type(cursor), true, cursor.number<uint64_t>()};
    if (value.type == GgufType::array) cursor.reject("is a list of lists");
    if (value.count > kLongestGgufList) cursor.reject("is a list of impossible length");
  }
  const std::string_view start = cursor.rest();
  if (value.type == GgufType::string) {
    for (uint64_t i = 0; i < value.count; ++i) cursor.string();
  } else {
    cursor.take(value.count * kGgufTypeSizes[static_cast<size_t>(value.type)]);
  }
  value.bytes = start.substr(0, start.size() - cursor.rest().size());
  return value;
}

const GgufMetadata::Value* GgufMetadata::find(const std::string& key, bool is_list, bool is_text) const {
  const auto found = values_.find(key);
  if (found == values_.end()) return nullptr;
  const Value& value = found->second;
  if (value.is_list != is_list) reject(key, is_list ? "must be a list" : "must be a single value");
  if ((value.type == GgufType::string) != is_text) reject(key, is_text ? "must hold text" : "must not hold text");
  return &value;
}

std::optional<double> GgufMetadata::number(const std::string& key) const {
  const Value* value = find(key, false, false);
  if (value == nullptr) return std::nullopt;
  GgufCursor cursor(value->bytes, file_);
  const double number = read_gguf_number(cursor, value->type);
  if (!std::isfinite(number)) reject(key, "is not finite");
  return number;
}

std::optional<int64_t> GgufMetadata::integer(const std::string& key) const {
  const std::optional<double> value = number(key);
  if (!value) return std::nullopt;
  if (*value != std::floor(*value) || std::fabs(*value) > UINT32_MAX) reject(key, "must be a 32-bit whole number");
  return static_cast<int64_t>(*value);
}

std::optional<bool> GgufMetadata::flag(const std::string& key) const {
  const std::optional<double> value = number(key);
  return value ? std::optional(*value != 0) : std::nullopt;
}

std::optional<std::string_view> GgufMetadata::text(const std::string& key) const {
  const Value* value = find(key, false, true);
  return value == nullptr ? std::nullopt : std::optional(GgufCursor(value->bytes, file_).string());
}

std::vector<std::string_view> GgufMetadata::texts(const std::string& key) const {
  const Value* value = find(key, true, true);
  if (value == nullptr) return {};
  GgufCursor cursor(value->bytes, file_);
  std::vector<std::string_view> list(value->count);
  for (std::string_view& element : list) element = cursor.string();
  return list;
}

std::vector<double> GgufMetadata::numbers(const std::string& key) const {
  const Value* value = find(key, true, false);
  if (value == nullptr) return {};
  GgufCursor cursor(value->bytes, file_);
  std::vector<double> list(value->count);
  for (double& element : list) element = read_gguf_number(cursor, value->type);
  return list;
}

void GgufMetadata::reject(const std::string& key, std::string_view problem) const {
  fail("{}: {} {}", file_, key, problem);
}

}  // namespace millrace
