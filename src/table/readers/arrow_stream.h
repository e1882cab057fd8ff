// The record batches of an Arrow IPC stream whose columns are all UTF-8 strings.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "io/file.h"

namespace millrace {

struct ArrowMessage {
  uint64_t offset = 0;
  uint64_t size = 0;  // 8 for the mark that ends the stream.
  int64_t rows = 0;   // 0 for the schema.
};

// All here throw Error for bytes that are not such a stream.
ArrowMessage locate_arrow_message(const File& stream, uint64_t offset);

// One for each column; nothing for a null. `message` is the whole of one, and the results point into it.
std::vector<std::optional<std::string_view>> read_arrow_row(std::string_view message, int64_t row);

}  // namespace millrace
