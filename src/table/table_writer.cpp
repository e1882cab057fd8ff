#include "table/table_writer.h"

#include "base/error.h"
#include "base/names.h"
#include "io/python_helper.h"
#include "table/writers/layout.h"

namespace millrace {

std::optional<TableFormat> find_table_format(const std::filesystem::path& output) {
  const std::u32string extension = fold_name(output.extension().string());
  if (extension == U".csv") return TableFormat::csv;
  if (extension == U".tsv") return TableFormat::tsv;
  if (extension == U".jsonl" || extension == U".ndjson" || output == "-") return TableFormat::jsonl;
  if (extension == U".parquet") return TableFormat::parquet;
  if (extension == U".xlsx") return TableFormat::xlsx;
  return std::nullopt;
}

TableFormat require_table_format(const std::filesystem::path& output) {
  const std::optional<TableFormat> format = find_table_format(output);
  if (!format)
    fail_usage("the output of a table job must end in .csv, .tsv, .jsonl, .parquet or .xlsx, which {} does not",
               output.string());
  if (format == TableFormat::parquet) {
    require_python(output.string() + " is to be a Parquet file", "parquet");
    PythonHelper("check-parquet", {}, std::filesystem::absolute(output).parent_path()).read_all([](std::string_view) {
    });
  }
  return *format;
}

std::unique_ptr<TableWriter> make_table_writer(const Input& input, std::span<const AddedColumn> added,
                                               const WriterOptions& options,
                                               const std::filesystem::path& scratch_folder) {
  TableLayout layout(input, added, options);
  if (options.format == TableFormat::jsonl) return make_json_writer(layout);
  if (options.format == TableFormat::parquet) return make_parquet_writer(std::move(layout), input, scratch_folder);
  if (options.format == TableFormat::xlsx) return make_workbook_writer(std::move(layout), input);
  return make_delimited_writer(std::move(layout), options);
}

void join_packed_tables(TableFormat format, std::span<const File> parts, const std::filesystem::path& scratch_folder,
                        const ByteSink& sink) {
  (format == TableFormat::parquet ? join_parquet : join_workbooks)(parts, scratch_folder, sink);
}

}  // namespace millrace
