// CSV and TSV: reading one record, and finding a file's delimiter and header.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace millrace {

// The delimiter of a file with one column, whose commas are text. It ends the record before it can split it.
inline constexpr char kNoDelimiter = '\n';

struct DelimitedRecord {
  size_t size = 0;       // Without its line end,
  size_t full_size = 0;  // and with it.
  size_t width = 0;
  bool is_blank = true;
  bool ends_blank = false;       // Its last cell is.
  bool has_open_quote = false;   // A cell starts with a quote that nothing closes, and is read to the delimiter.
  bool has_stray_quote = false;  // A cell starts with a quote and is not a quoted cell.
};

// Reads the record at the start of `text`, and its cells if they are wanted. Quotes follow RFC 4180; a cell whose
// quotes do not is taken as it stands, so that a stray one cannot swallow the rows below.
DelimitedRecord read_delimited_record(std::string_view text, char delimiter, std::vector<std::string>* cells = nullptr);

struct DelimitedHints {
  char likeliest = ',';                 // From the file's extension.
  std::optional<char> delimiter;        // From the user.
  std::span<const std::string> wanted;  // Names that the header should hold.
};

struct DelimitedLayout {
  char delimiter = ',';
  std::vector<std::string> columns;  // Empty for a blank file.
  size_t header_offset = 0;
  size_t body_offset = 0;
  size_t usual_width = 0;  // Most of the first rows have at least so many cells.
  bool has_title = false;  // There is text above the header.
};

DelimitedLayout find_delimited_layout(std::string_view text, const DelimitedHints& hints);

}  // namespace millrace
