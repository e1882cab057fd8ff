#include "formats/stored_tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "weights/array.h"

namespace millrace {
namespace {

std::string shape_text(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return printable(text);
}

}  // namespace

int64_t StoredTensor::count() const { return checked_count(shape).value(); }

std::optional<DType> StoredTensor::float_type() const {
  if (type == "F32") return DType::f32;
  if (type == "F16") return DType::f16;
  if (type == "BF16") return DType::bf16;
  return std::nullopt;
}

void StoredTensor::expect_shape(const Shape& wanted) const {
  if (shape == wanted) return;
  reject("has the shape [{}], but the model's config implies [{}]", shape_text(shape), shape_text(wanted));
}

void StoredTensor::expect(std::string_view wanted_type, const Shape& wanted_shape) const {
  if (type != wanted_type) reject("has the type {}, where {} is expected", type, wanted_type);
  expect_shape(wanted_shape);
}

Bytes StoredTensor::aligned(size_t alignment) const {
  if (data.empty()) return {};
  if (reinterpret_cast<uintptr_t>(data.data()) % alignment == 0) return data;
  const Array<std::byte> copy(1, data.size());
  std::memcpy(copy.all().data(), data.data(), data.size());
  return copy.bytes();
}

std::vector<float> StoredTensor::floats() const {
  const std::optional<DType> dtype = float_type();
  if (!dtype) reject("has the type {}, where F32, F16 or BF16 is expected", type);
  std::vector<float> values(count());
  to_floats(*dtype, data.data(), values);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    reject("holds a value that is not finite: the file is corrupt");
  }
  return values;
}

void StoredTensor::reject_with(fmt::string_view format, fmt::format_args args) const {
  fail("{}: tensor {} {}", file, printable(name), fmt::vformat(format, args));
}

void TensorTable::add(StoredTensor tensor) {
  if (const StoredTensor* earlier = find(tensor.name)) tensor.reject("appears twice; it is also in {}", earlier->file);
  std::string name = tensor.name;
  tensors_.emplace(std::move(name), std::move(tensor));
}

const StoredTensor* TensorTable::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

const StoredTensor& TensorTable::at(const std::string& name) const {
  const StoredTensor* tensor = find(name);
  if (tensor == nullptr) fail("{}: tensor {} is missing", source_, printable(name));
  return *tensor;
}

void expect_disjoint(const std::vector<StoredTensor>& tensors) {
  std::vector<const StoredTensor*> placed;
  for (const StoredTensor& tensor : tensors) {
    if (!tensor.data.empty()) placed.push_back(&tensor);
  }
  std::ranges::sort(placed, {}, [](const StoredTensor* tensor) { return tensor->data.data(); });
  for (size_t i = 1; i < placed.size(); ++i) {
    const Bytes& before = placed[i - 1]->data;
    if (placed[i]->data.data() < before.data() + before.size()) {
      placed[i]->reject("overlaps {}: the file is corrupt", printable(placed[i - 1]->name));
    }
  }
}

std::optional<int64_t> checked_count(const Shape& shape) {
  constexpr int64_t kLargest = int64_t{1} << 48;
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count) || count > kLargest) return std::nullopt;
  }
  return count;
}

std::string printable(std::string_view text) {
  constexpr size_t kLongest = 120;
  std::string shown(text.substr(0, kLongest));
  std::ranges::replace_if(shown, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return text.size() > kLongest ? shown + "..." : shown;
}

}  // namespace millrace
