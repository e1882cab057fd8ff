// Parquet as a packing of JSON Lines, done by pyarrow in a PythonHelper. The rest of a job sees only the lines.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

#include "io/file.h"
#include "table/input.h"

namespace millrace {

using ByteSink = std::function<void(std::string_view)>;

bool has_parquet_extension(const std::filesystem::path& path);

// Throws if Parquet could not be written to `output`: better before a job's work than after it.
void require_parquet_writer(const std::filesystem::path& output);

// A scratch file with one JSON object for each row.
File parquet_to_lines(const File& parquet, const std::filesystem::path& scratch_folder);

struct ParquetContents {
  const File& lines;                // What a TableWriter made for TableFormat::parquet.
  std::span<const RowNumber> rows;  // The input's row for each line.
  const File* source;               // The input, if it is Parquet too: its columns are copied with their types.
  bool has_embeddings;
};

void lines_to_parquet(const ParquetContents& contents, const std::filesystem::path& scratch_folder,
                      const ByteSink& sink);

// The rows of all `parts`, in order, as one file.
void join_parquet(std::span<const File> parts, const std::filesystem::path& scratch_folder, const ByteSink& sink);

}  // namespace millrace
