#include "table/parquet.h"

#include <vector>

#include "base/error.h"
#include "io/python_helper.h"
#include "table/column_names.h"

namespace millrace {

bool has_parquet_extension(const std::filesystem::path& path) {
  return fold_name(path.extension().string()) == U".parquet";
}

void require_parquet_writer(const std::filesystem::path& output) {
  require_python(output.string() + " is to be a Parquet file", "parquet");
  PythonHelper("check-parquet", {}, std::filesystem::absolute(output).parent_path()).read_all([](std::string_view) {});
}

File parquet_to_lines(const File& parquet, const std::filesystem::path& scratch_folder) {
  require_python(parquet.name() + " is a Parquet file", "parquet");
  File lines = File::scratch(scratch_folder);
  try {
    PythonHelper("read-parquet", {&parquet}, scratch_folder).read_all([&](std::string_view bytes) {
      lines.append(bytes);
    });
  } catch (const Error& error) {
    fail("cannot read {}: {}", parquet.name(), error.what());
  }
  return lines;
}

void lines_to_parquet(const ParquetContents& contents, const std::filesystem::path& scratch_folder,
                      const ByteSink& sink) {
  File rows = File::scratch(scratch_folder);
  rows.append({reinterpret_cast<const char*>(contents.rows.data()), contents.rows.size_bytes()});
  std::vector<const File*> files = {&contents.lines, &rows};
  if (contents.source != nullptr) files.push_back(contents.source);
  PythonHelper(contents.has_embeddings ? "write-embeddings" : "write-parquet", files, scratch_folder).read_all(sink);
}

void join_parquet(std::span<const File> parts, const std::filesystem::path& scratch_folder, const ByteSink& sink) {
  require_python("the shards are Parquet files", "parquet");
  std::vector<const File*> files;
  for (const File& part : parts) files.push_back(&part);
  PythonHelper("join-parquet", files, scratch_folder).read_all(sink);
}

}  // namespace millrace
