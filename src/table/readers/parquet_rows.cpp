// Parquet files as rows. pyarrow turns each into small Arrow batches of strings, which are kept in a scratch file.
// For each file it writes eight bytes of length, JSON with each column's name, type and `is_json`, and a stream.
#include <algorithm>
#include <cstring>
#include <utility>

#include "base/json.h"
#include "base/json_text.h"
#include "io/python_helper.h"
#include "io/read_ahead.h"
#include "table/readers/arrow_stream.h"
#include "table/row_source.h"

namespace millrace {
namespace {

class ParquetRows final : public RowSource {
 public:
  // Moves `offset` past this file's part of `batches`.
  ParquetRows(UserFile parquet, std::shared_ptr<const File> batches, uint64_t& offset)
      : parquet_(std::move(parquet.file)), batches_(std::move(batches)) {
    facts_ = {.name = std::move(parquet.name), .digest = parquet_.digest()};
    uint64_t size = 0;
    batches_->read_into(offset, {reinterpret_cast<char*>(&size), sizeof size});
    for (const Json& column : parse_json(batches_->read(offset + sizeof size, size), facts_.name)) {
      facts_.columns.push_back(column.at("name"));
      facts_.arrow_types.push_back(column.at("type"));
      is_json_.push_back(column.at("is_json"));
    }
    if (facts_.columns.size() > kMaxColumns) fail("{} has more than {} columns", facts_.name, kMaxColumns);
    offset += sizeof size + size;
    for (ArrowMessage message; message.size != 8; offset += message.size) {
      message = locate_arrow_message(*batches_, offset);
      if (message.rows == 0) continue;
      if (message.rows > INT32_MAX - facts_.rows) fail("{} has more than {} rows: split it", facts_.name, INT32_MAX);
      messages_.push_back(message);
      ends_.push_back(facts_.rows += message.rows);
    }
  }

  size_t size(RowNumber row) const override { return messages_[batch_of(row)].size / messages_[batch_of(row)].rows; }

  TableRow read_row(RowNumber row) const override {
    const size_t batch = batch_of(row);
    const ArrowMessage& message = messages_[batch];
    std::string large;
    const std::string_view bytes = message.size <= ReadAhead::kBytes
                                       ? read_ahead_.read(*batches_, message.offset, message.size)
                                       : (large = batches_->read(message.offset, message.size));
    const auto values = read_arrow_row(bytes, row + message.rows - ends_[batch]);
    TableRow result;
    result.cells.reserve(values.size());
    size_t total = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const std::string_view value = values[i].value_or("null");
      const bool is_json = is_json_.at(i) || !values[i];
      total += value.size();
      result.cells.push_back(
          {i, is_json ? json_value_text(value) : std::string(value), std::string(is_json ? value : "")});
    }
    if (total > kMaxRowBytes)
      result.problem = "the row is larger than the limit of " + std::to_string(kMaxRowBytes >> 20) + " MiB";
    return result;
  }

  const File* parquet() const override {
    if (parquet_.digest() != facts_.digest) {
      fail("{} changed while the job was running. The same command goes on with it as it is now.", facts_.name);
    }
    return &parquet_;
  }

 private:
  size_t batch_of(RowNumber row) const { return std::ranges::upper_bound(ends_, row) - ends_.begin(); }

  File parquet_;
  std::shared_ptr<const File> batches_;
  ReadAhead read_ahead_;
  std::vector<bool> is_json_;
  std::vector<ArrowMessage> messages_;
  std::vector<RowNumber> ends_;
};

}  // namespace

std::vector<RowSourcePtr> read_parquet(std::vector<UserFile> files, const InputOptions& options) {
  std::vector<RowSourcePtr> sources;
  if (files.empty()) return sources;
  require_python(files.front().name + " is a Parquet file", "parquet");
  File names = File::scratch(options.scratch_folder);
  std::vector<const File*> handed = {&names};
  for (const UserFile& file : files) {
    names.append(json_string(file.name) + "\n");
    handed.push_back(&file.file);
  }
  const auto batches = std::make_shared<File>(File::scratch(options.scratch_folder));
  PythonHelper("read-parquet", handed, options.scratch_folder).read_all([&](std::string_view bytes) {
    batches->append(bytes);
  });
  uint64_t offset = 0;
  for (UserFile& file : files) sources.push_back(std::make_unique<ParquetRows>(std::move(file), batches, offset));
  return sources;
}

}  // namespace millrace
