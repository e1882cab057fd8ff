// Which columns an output has, and where each one's values come from.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "table/table_writer.h"

namespace millrace {

struct OutputColumn {
  std::string name;
  std::optional<ColumnType> type;  // None for one of the input's.
  size_t source = 0;               // Among the input's columns, or the added ones.
  std::string schema;
  std::optional<std::string> property;
};

// A value as a format with types takes it, and as one without does.
struct OutputValue {
  std::string_view json;  // Empty for a string.
  std::string_view text;
};

class TableLayout {
 public:
  TableLayout(const Input& input, std::span<const AddedColumn> added, const WriterOptions& options);

  const std::vector<OutputColumn>& columns() const { return columns_; }

  // Calls `take` for each column in turn, with nothing where the row lacks it.
  void visit(const TableRow& row, std::span<const std::string> added,
             const std::function<void(size_t index, std::optional<OutputValue>)>& take) const;

 private:
  size_t input_width_;
  std::vector<OutputColumn> columns_;
};

std::unique_ptr<TableWriter> make_delimited_writer(TableLayout layout, const WriterOptions& options);
std::unique_ptr<TableWriter> make_json_writer(const TableLayout& layout);
std::unique_ptr<TableWriter> make_parquet_writer(TableLayout layout, const Input& input,
                                                 const std::filesystem::path& scratch_folder);
std::unique_ptr<TableWriter> make_workbook_writer(TableLayout layout, const Input& input);

void join_parquet(std::span<const File> parts, const std::filesystem::path& scratch_folder, const ByteSink& sink);
void join_workbooks(std::span<const File> parts, const std::filesystem::path& scratch_folder, const ByteSink& sink);

}  // namespace millrace
