// A job's input as numbered rows that can be read in any order. Only their places are kept in memory.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "table/text_file.h"

namespace millrace {

using RowNumber = uint32_t;  // Counts from 0 in the whole input. Blank rows and the header have none.

inline constexpr size_t kMaxRowBytes = size_t{16} << 20;
inline constexpr size_t kMaxColumns = 16384;

struct InputOptions {
  std::string encoding;           // Default: found from the bytes.
  std::optional<char> delimiter;  // Default: found from the header.
  bool is_table = true;           // Otherwise a batch file: JSON, with no columns.
  std::vector<std::string> wanted_columns;
  std::filesystem::path scratch_folder = ".";
};

struct Cell {
  size_t column = 0;
  std::string text;
  std::string json;  // In JSON input: the value as it is spelled there.
};

struct TableRow {
  std::vector<Cell> cells;  // Those that the row has, in its own order.
  std::string problem;      // Why the row cannot be used, if it cannot. `cells` is then what could be read.

  const Cell* find(size_t column) const;
};

class Input {
 public:
  Input(const std::filesystem::path& path, const InputOptions& options);

  const std::string& name() const { return text_.name; }
  bool is_json() const { return !delimiter_; }
  RowNumber rows() const { return static_cast<RowNumber>(places_.size()); }
  const std::vector<std::string>& columns() const { return columns_; }  // Of JSON: every key, as they first appear.

  // Of the header and the rows: the same whatever the file's name, packing, encoding or blank lines.
  Digest digest() const { return digest_; }

  // These are safe on any thread. The readers throw Error (failure) if the file has changed since it was opened.
  int64_t line(RowNumber row) const { return places_[row].line; }
  size_t size(RowNumber row) const { return places_[row].size; }
  std::string read_text(RowNumber row) const;  // Throws Error (invalid_request) past kMaxRowBytes.
  TableRow read_row(RowNumber row) const;

  // The Parquet file that the rows were copied from, or null. Throws Error (failure) if it has changed since.
  const File* unchanged_parquet() const;

  // Warns of rows that were added since the file was opened. Throws Error (failure) if the last row has grown.
  void check_for_growth() const;

  // The cell without what the way of saving added: CRLF within it, and the space of a file that is written "a, b".
  std::string clean_text(const Cell& cell) const;

 private:
  struct Place {
    uint64_t offset;
    uint32_t size;
    uint32_t checksum;
    int64_t line;
  };
  class Scanner;

  void split_json_row(std::string_view text, TableRow& row) const;
  void split_delimited_row(std::string_view text, TableRow& row) const;

  TextFile text_;
  uint64_t opened_bytes_;
  std::optional<char> delimiter_;
  bool pads_delimiters_ = false;
  size_t usual_width_ = 0;
  bool has_blanks_in_last_column_ = false;
  std::vector<std::string> columns_;
  std::unordered_map<std::string, size_t> json_columns_;
  std::deque<Place> places_;  // Grows without copying itself.
  Digest digest_;
  Digest parquet_digest_;
};

}  // namespace millrace
