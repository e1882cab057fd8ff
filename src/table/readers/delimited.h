// Reading one record of CSV or TSV.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace millrace {

struct Dialect {
  std::optional<char> delimiter;  // None in a file of one column, whose commas are text.
  char line_end = '\n';           // The other of CR and LF is text, unless it stands beside this one.
};

struct DelimitedRecord {
  size_t size = 0;       // Without its line end,
  size_t full_size = 0;  // and with it.
  size_t width = 0;
  bool is_blank = true;
  bool ends_blank = false;       // Its last cell is.
  bool has_spaced_cell = false;  // One starts with a space.
  bool has_open_quote = false;   // A cell starts with a quote that nothing closes, and is read to the delimiter.
  bool has_stray_quote = false;  // A cell starts with a quote and is not a quoted cell.
  bool is_settled = true;        // No text that came after could change any of this.
};

// Reads the record at the start of `text`, and its cells if they are wanted. Quotes follow RFC 4180; a cell whose
// quotes do not is taken as it stands, so that a stray one cannot swallow the rows below.
DelimitedRecord read_delimited_record(std::string_view text, Dialect dialect,
                                      std::vector<std::string>* cells = nullptr);

}  // namespace millrace
