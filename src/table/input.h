// A job's input: any number of files as one table, whose rows can be read in any order.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "table/input_files.h"
#include "table/row_source.h"

namespace millrace {

// Const members are safe on any thread, and are as RowSource describes them.
class Input {
 public:
  explicit Input(const InputOptions& options);

  const std::string& name() const { return facts_.name; }
  RowNumber rows() const { return facts_.rows; }
  const std::vector<std::string>& columns() const { return facts_.columns; }  // As they first appear.
  const SourceFacts& facts() const { return facts_; }  // A column has an Arrow type if all files agree on it.
  const std::vector<std::filesystem::path>& paths() const { return paths_; }

  int64_t line(RowNumber row) const;
  std::string place(RowNumber row) const;  // "line 3", and the file's name if there are several.
  size_t size(RowNumber row) const;
  std::string read_text(RowNumber row) const;
  TableRow read_row(RowNumber row) const;

  std::optional<Digest> digest_in_format_1(RowNumber rows) const;  // Nothing if no such journal can be this input's.
  void check_for_growth() const;
  std::vector<const File*> parquet_files() const;  // Empty unless all are.

 private:
  struct Part {
    RowSourcePtr source;
    RowNumber first_row = 0;
    std::vector<size_t> columns;  // The table's column for each of its own.
    std::vector<Cell> constants;  // What its path says of all its rows.
  };

  void add_part(RowSourcePtr source, const InputFile& file, const InputOptions& options);
  size_t claim_column(const std::string& name, const std::vector<size_t>& taken);
  const Part& part_of(RowNumber row) const;

  SourceFacts facts_;
  std::vector<std::filesystem::path> paths_;
  std::vector<Part> parts_;
  bool has_documents_;
};

}  // namespace millrace
