// GGML's tensor types, and their rows to and from our layouts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "formats/row_workers.h"
#include "formats/stored_tensor.h"
#include "weights/weight.h"

namespace millrace {

struct GgmlType {
  uint32_t id = 0;
  std::string_view name;
  int block_values = 0;  // 0 for a type that is known here by name alone.
  int block_bytes = 0;
};

const GgmlType* find_ggml_type(uint32_t id);  // Null if unknown.
const GgmlType& ggml_type_named(std::string_view name);

// Row r of the result is row `stored_row(r)` of the two-dimensional `tensor`; if that is empty, row r. Throws, naming
// the type, unless it is supported.
Weight read_ggml_matrix(const StoredTensor& tensor, const std::function<size_t(size_t)>& stored_row,
                        const RowWorkers& workers);

// A row of what Quantization::q8_0 or q4_0 makes, as blocks of that type.
void write_ggml_row(const Weight& weight, size_t row, std::span<std::byte> out);

}  // namespace millrace
