// A row of a table, as it is read and written.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace millrace {

using RowNumber = uint32_t;  // Counts from 0. Blank rows and the header have none.

inline constexpr size_t kMaxRowBytes = size_t{16} << 20;
inline constexpr size_t kMaxColumns = 16384;

struct Cell {
  size_t column = 0;
  std::string text;
  std::string json;        // Where the format has types: the value as JSON. It may be left empty for a string.
  bool is_raw = false;     // From a file of text, so its line ends are those of the system that saved it.
  bool is_padded = false;  // Its first space is that of a file that is written "a, b".
};

struct TableRow {
  std::vector<Cell> cells;  // Those that the row has, in its own order.
  std::string problem;      // Why the row cannot be used, if it cannot. `cells` is then what could be read.

  const Cell* find(size_t column) const;
};

// The cell without what the way of saving added.
std::string clean_text(const Cell& cell);

}  // namespace millrace
