// JSON Lines. A row has the keys that it came with, in their order.
#include <utility>

#include "base/json_text.h"
#include "table/writers/layout.h"

namespace millrace {
namespace {

class JsonWriter final : public TableWriter {
 public:
  explicit JsonWriter(const TableLayout& layout) {
    for (const OutputColumn& column : layout.columns()) {
      std::vector<std::string>& keys = column.type ? added_keys_ : input_keys_;
      keys.resize(std::max(keys.size(), column.source + 1));
      keys[column.source] = "," + json_string(column.name) + ":";
    }
  }

  WrittenRow write(const TableRow& row, std::span<const std::string> added) const override {
    std::string line;
    for (const Cell& cell : row.cells) {
      if (cell.column >= input_keys_.size() || input_keys_[cell.column].empty()) continue;
      (line += input_keys_[cell.column]) += cell.json.empty() ? json_string(cell.text) : cell.json;
    }
    for (size_t i = 0; i < added.size(); ++i)
      (line += added_keys_[i]) += added[i].empty() ? "null" : std::string_view(added[i]);
    line.front() = '{';
    return {std::move(line += "}\n")};
  }

 private:
  std::vector<std::string> input_keys_;  // Empty for a column that is not kept.
  std::vector<std::string> added_keys_;
};

}  // namespace

std::unique_ptr<TableWriter> make_json_writer(const TableLayout& layout) {
  return std::make_unique<JsonWriter>(layout);
}

}  // namespace millrace
