// One file's rows, in any order. A new input format is one file in readers/ that implements this.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/text_file.h"
#include "table/row.h"

namespace millrace {

struct InputOptions {
  std::vector<std::filesystem::path> paths;  // Files, folders and patterns.
  std::string encoding;
  std::optional<char> delimiter;  // Default: found from the header.
  std::optional<std::string> sheet;
  std::string source_column;
  bool documents = false;
  bool no_header = false;
  bool trust_quotes = false;

  bool is_table = true;                     // Otherwise a batch file: JSON, with no columns.
  std::vector<std::string> wanted_columns;  // They tell the header from titles above it.
  std::filesystem::path scratch_folder = ".";
};

// What a source has learnt by the time that it is open.
struct SourceFacts {
  std::string name;
  std::vector<std::string> columns;
  std::vector<std::string> arrow_types;  // Of a Parquet file's columns.
  RowNumber rows = 0;
  int64_t blank_rows = 0;  // Those that were skipped.
  int64_t short_rows = 0;  // With fewer cells than the header.
  Digest digest;           // The same whatever the file's name, packing, encoding or blank lines.
};

// Const members are safe on any thread. The readers throw Error (failure) if the file has changed since it was opened.
class RowSource {
 public:
  virtual ~RowSource() = default;

  const SourceFacts& facts() const { return facts_; }

  virtual int64_t line(RowNumber row) const { return int64_t{row} + 1; }
  virtual size_t size(RowNumber row) const = 0;  // Roughly, in bytes.
  virtual TableRow read_row(RowNumber row) const = 0;

  // The row as a file of text spells it; JSON for other formats. Throws Error (invalid_request) past kMaxRowBytes.
  virtual std::string read_text(RowNumber row) const;

  // How journals of format 1 knew an input that consisted of the first `rows` rows.
  virtual Digest digest_in_format_1(RowNumber rows) const;

  // Warns of rows that were added since the file was opened. Throws Error (failure) if the last row has grown.
  virtual void check_for_growth() const {}

  virtual const File* parquet() const { return nullptr; }  // The file itself, if it is one.

 protected:
  SourceFacts facts_;
};

using RowSourcePtr = std::unique_ptr<RowSource>;

// `path` is where `text` came from.
RowSourcePtr read_delimited(UserFile text, const std::filesystem::path& path, char likeliest,
                            const InputOptions& options);
RowSourcePtr read_json(UserFile text, const std::filesystem::path& path, const InputOptions& options,
                       std::vector<std::string> first_columns = {});
RowSourcePtr read_workbook(const UserFile& workbook, const InputOptions& options);
RowSourcePtr read_documents(const std::vector<std::filesystem::path>& paths, const InputOptions& options);
std::vector<RowSourcePtr> read_parquet(std::vector<UserFile> files, const InputOptions& options);

bool looks_like_json(std::string_view start);

[[noreturn]] void refuse_large_row();

}  // namespace millrace
