// Rows of an output table: the input's columns, then the job's own.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "table/input.h"

namespace millrace {

// For `parquet` the writer makes what lines_to_parquet() takes: an array of the names, and then JSON Lines.
enum class TableFormat { csv, tsv, jsonl, parquet };

// By the extension. Throws a usage error for one that it does not know.
TableFormat table_format_of(const std::filesystem::path& output);

// Whether a spreadsheet would run the cell rather than show it. Plain numbers do not count.
bool reads_as_formula(std::string_view cell);

class TableWriter {
 public:
  // An input column that has the name of one of `own_columns` gets "input_" before it.
  TableWriter(TableFormat format, std::span<const std::string> input_columns, std::span<const std::string> own_columns,
              bool escape_formulas);

  TableFormat format() const { return format_; }
  std::string header() const;

  // `own` has a cell for each of the job's columns, with its `json` set.
  std::string line(const TableRow& row, std::span<const Cell> own) const;

 private:
  bool writes_json() const { return format_ == TableFormat::jsonl || format_ == TableFormat::parquet; }
  void append_cell(std::string_view text, std::string& line) const;

  TableFormat format_;
  bool escape_formulas_;
  size_t input_width_;
  std::vector<std::string> names_;  // For JSON Lines, already quoted.
};

}  // namespace millrace
