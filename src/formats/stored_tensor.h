// Tensors as a file holds them, and the checks that readers make before they use one.
#pragma once

#include <fmt/base.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"

namespace millrace {

using Shape = std::vector<int64_t>;  // Slowest dimension first.

// Every failure names the file and the tensor.
struct StoredTensor {
  std::string file;
  std::string name;
  std::string type;  // As the format spells it: "BF16", "I32", "Q4_K".
  Shape shape;
  Bytes data;  // Of the size that type and shape imply, but at any alignment.

  int64_t count() const;
  std::optional<DType> float_type() const;  // For F32, F16 and BF16.

  void expect_shape(const Shape& wanted) const;
  void expect(std::string_view wanted_type, const Shape& wanted_shape) const;

  Bytes aligned(size_t alignment) const;  // `data`, or a copy of it.
  std::vector<float> floats() const;      // Throws unless all are finite numbers of a float_type().

  template <typename... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) const {
    reject_with(format.str, fmt::make_format_args(args...));
  }

 private:
  [[noreturn]] void reject_with(fmt::string_view format, fmt::format_args args) const;
};

class TensorTable {
 public:
  explicit TensorTable(std::string source) : source_(std::move(source)) {}  // The file or folder, for messages.

  void add(StoredTensor tensor);  // Throws if the name is taken.

  const StoredTensor* find(const std::string& name) const;  // Null if absent.
  const StoredTensor& at(const std::string& name) const;    // Throws if absent.
  const std::map<std::string, StoredTensor>& all() const { return tensors_; }

 private:
  std::string source_;
  std::map<std::string, StoredTensor> tensors_;
};

// Throws if two tensors of one file share bytes.
void expect_disjoint(const std::vector<StoredTensor>& tensors);

// The product of the dimensions, unless one is negative or the product is more than any file could hold.
std::optional<int64_t> checked_count(const Shape& shape);

// Text from a file, made short and harmless enough for a message.
std::string printable(std::string_view text);

}  // namespace millrace
