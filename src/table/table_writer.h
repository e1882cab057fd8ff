// An output table: the input's columns, then those that a job adds. A new format is one file in writers/.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/python_helper.h"
#include "table/input.h"

namespace millrace {

enum class TableFormat { csv, tsv, jsonl, parquet, xlsx };

std::optional<TableFormat> find_table_format(const std::filesystem::path& output);  // By the extension.

// Throws a usage error for an extension that it does not know, and Error if the format needs what is not installed.
TableFormat require_table_format(const std::filesystem::path& output);

enum class ColumnType : uint8_t {
  text,
  number,
  count,
  truth,
  vector,
  texts,   // A list of strings.
  json,    // Any value. In every format but JSON Lines it is a text.
  object,  // A value of AddedColumn::schema, which gives it a type or a column for each property.
};

struct AddedColumn {
  std::string name;
  ColumnType type = ColumnType::text;
  std::string schema;
};

struct WriterOptions {
  TableFormat format = TableFormat::jsonl;
  std::optional<std::vector<std::string>> keep;  // The input's columns to write. Default: all.
  bool escape_formulas = true;
};

struct WrittenRow {
  std::string bytes;
  int escaped_cells = 0;
};

// What a format that needs packing is packed from.
struct WrittenTable {
  File bytes;                   // The header and the rows.
  std::vector<RowNumber> rows;  // In the input.
  ByteSource vectors;           // FP32 values, row after row and then column after column. Safe on any thread.
};

// Const members are safe on any thread.
class TableWriter {
 public:
  virtual ~TableWriter() = default;

  virtual std::string header() const { return ""; }

  // Whether a vector's JSON is to be just its length, and its values go to WrittenTable::vectors.
  virtual bool keeps_vectors_apart() const { return false; }

  // `added` has the JSON of each added column, or an empty string for null.
  virtual WrittenRow write(const TableRow& row, std::span<const std::string> added) const = 0;

  // Otherwise the header and the rows, one after another, are the file.
  virtual bool needs_packing() const { return false; }
  virtual void pack(const WrittenTable& /*table*/, const ByteSink& /*sink*/) const {}

  // Throws if the format is sure to have no room for these rows of the input.
  virtual void check_room(RowNumber /*count*/, const std::function<RowNumber(RowNumber)>& /*row_at*/) const {}
};

// An input column that has the name of an added one gets "input_" before it. `input` must outlive the writer.
std::unique_ptr<TableWriter> make_table_writer(const Input& input, std::span<const AddedColumn> added,
                                               const WriterOptions& options,
                                               const std::filesystem::path& scratch_folder);

// The rows of all `parts`, which writers of one packed format made, as one file.
void join_packed_tables(TableFormat format, std::span<const File> parts, const std::filesystem::path& scratch_folder,
                        const ByteSink& sink);

// Whether a spreadsheet would run the cell rather than show it. Plain numbers do not count.
bool reads_as_formula(std::string_view cell);

}  // namespace millrace
