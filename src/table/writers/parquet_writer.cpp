// Parquet, which pyarrow writes. It copies the columns of Parquet inputs itself, with their types, and gets the others
// as lines of JSON whose keys are the columns' numbers, after a line that describes all columns. A second file has a
// letter for each column, s if it holds only strings, and then the rows' numbers in the input. The vectors'
// values come through a pipe.
#include <fmt/format.h>

#include <atomic>
#include <utility>

#include "base/json.h"
#include "base/json_text.h"
#include "io/python_helper.h"
#include "table/writers/layout.h"

namespace millrace {
namespace {

constexpr const char* kColumnTypeNames[] = {"text", "number", "count", "truth", "vector", "texts", "text", "object"};

class ParquetWriter final : public TableWriter {
 public:
  ParquetWriter(TableLayout layout, const Input& input, std::filesystem::path scratch_folder)
      : layout_(std::move(layout)),
        input_(input),
        scratch_folder_(std::move(scratch_folder)),
        holds_json_(layout_.columns().size()) {}

  std::string header() const override {
    Json columns = Json::array();
    for (const OutputColumn& column : layout_.columns()) {
      Json& entry = columns.emplace_back(Json{{"name", column.name}});
      if (is_copied(column)) entry["copy"] = input_.columns()[column.source];
      if (column.type) entry["type"] = kColumnTypeNames[static_cast<int>(*column.type)];
      if (column.type == ColumnType::object) entry["schema"] = parse_json(column.schema, "the schema");
    }
    return dump_json(columns) + "\n";
  }

  WrittenRow write(const TableRow& row, std::span<const std::string> added) const override {
    std::string line;
    layout_.visit(row, added, [&](size_t index, std::optional<OutputValue> value) {
      if (!value || is_copied(layout_.columns()[index])) return;
      if (!value->json.empty() && !holds_json_[index]) holds_json_[index] = true;
      (line += fmt::format(R"(,"{}":)", index)) += value->json.empty() ? json_string(value->text) : value->json;
    });
    line.front() = '{';
    return {std::move(line += "}\n")};
  }

  bool keeps_vectors_apart() const override { return true; }
  bool needs_packing() const override { return true; }

  void pack(const WrittenTable& table, const ByteSink& sink) const override {
    File numbers = File::scratch(scratch_folder_);
    for (const std::atomic<bool>& flag : holds_json_) numbers.append(flag ? "j" : "s");
    numbers.append({reinterpret_cast<const char*>(table.rows.data()), sizeof(RowNumber) * table.rows.size()});
    std::vector<const File*> files = input_.parquet_files();
    files.insert(files.begin(), {&table.bytes, &numbers});
    pipe_through_python("write-parquet", table.vectors, files, scratch_folder_, sink);
  }

 private:
  bool is_copied(const OutputColumn& column) const {
    return !column.type && !input_.facts().arrow_types[column.source].empty();
  }

  TableLayout layout_;
  const Input& input_;
  std::filesystem::path scratch_folder_;
  mutable std::vector<std::atomic<bool>> holds_json_;  // For each column: whether it has more than strings.
};

}  // namespace

std::unique_ptr<TableWriter> make_parquet_writer(TableLayout layout, const Input& input,
                                                 const std::filesystem::path& scratch_folder) {
  return std::make_unique<ParquetWriter>(std::move(layout), input, scratch_folder);
}

void join_parquet(std::span<const File> parts, const std::filesystem::path& scratch_folder, const ByteSink& sink) {
  require_python("the shards are Parquet files", "parquet");
  std::vector<const File*> files;
  for (const File& part : parts) files.push_back(&part);
  PythonHelper("join-parquet", files, scratch_folder).read_all(sink);
}

}  // namespace millrace
