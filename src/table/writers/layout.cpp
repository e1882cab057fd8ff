#include "table/writers/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/json.h"
#include "base/json_text.h"
#include "base/log.h"
#include "table/column_names.h"

namespace millrace {
namespace {

// In a format without nesting. The whole value has a column too, unless its properties are sure to be all of it.
void add_flattened(const AddedColumn& column, size_t source, std::vector<OutputColumn>& columns) {
  const Json schema = parse_json(column.schema, "the schema");
  const auto has = [&](const char* keyword) { return schema.is_object() && schema.contains(keyword); };
  const bool has_properties = has("properties") && schema["properties"].is_object() && !schema["properties"].empty();
  const bool is_closed = has_properties && schema.value("type", Json()) == "object" &&
                         schema.value("additionalProperties", Json(false)) == false &&
                         std::ranges::none_of(std::array{"patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if",
                                                         "dependencies", "dependentSchemas", "dependentRequired"},
                                              has) &&
                         std::ranges::all_of(schema.value("required", Json::array()), [&](const Json& name) {
                           return name.is_string() && schema["properties"].contains(name);
                         });
  if (!is_closed) columns.push_back({column.name, ColumnType::object, source});
  if (!has_properties) return;
  for (const auto& property : schema["properties"].items()) {
    columns.push_back({.name = column.name + "." + property.key(),
                       .type = ColumnType::object,
                       .source = source,
                       .property = property.key()});
  }
}

std::vector<size_t> kept_columns(const Input& input, const WriterOptions& options) {
  std::vector<size_t> kept(options.keep ? 0 : input.columns().size());
  std::iota(kept.begin(), kept.end(), 0);
  if (!options.keep || (input.rows() == 0 && input.columns().empty())) return kept;
  for (const std::string& name : *options.keep) {
    const size_t column = find_column(input.columns(), name, "--keep " + name);
    if (std::ranges::count(kept, column) > 0) fail_usage("--keep has {} twice", name);
    kept.push_back(column);
  }
  return kept;
}

}  // namespace

TableLayout::TableLayout(const Input& input, std::span<const AddedColumn> added, const WriterOptions& options)
    : input_width_(input.columns().size()) {
  const bool has_keys = options.format == TableFormat::jsonl || options.format == TableFormat::parquet;
  std::vector<OutputColumn> own;
  for (size_t i = 0; i < added.size(); ++i) {
    if (added[i].type == ColumnType::object && !has_keys) {
      add_flattened(added[i], i, own);
    } else {
      own.push_back({added[i].name, added[i].type, i, added[i].schema});
    }
  }

  std::set<std::string> own_names;
  for (const OutputColumn& column : own) own_names.insert(column.name);
  std::set<std::string> taken(input.columns().begin(), input.columns().end());
  taken.insert(own_names.begin(), own_names.end());
  // Keys must differ from one another; a header need only differ from the added columns.
  std::set<std::string_view> seen;
  for (const size_t source : kept_columns(input, options)) {
    const std::string& column = input.columns()[source];
    std::string name = column;
    if (own_names.contains(column) || (has_keys && !seen.insert(column).second)) {
      const std::string stem = own_names.contains(column) ? "input_" + column : column;
      name = stem;
      for (int copy = 2; !taken.insert(name).second; ++copy) name = fmt::format("{}_{}", stem, copy);
      log_info("The input's column {} is {} in the output.", json_string(column), json_string(name));
    }
    columns_.push_back({.name = std::move(name), .source = source});
  }
  columns_.insert(columns_.end(), own.begin(), own.end());
}

void TableLayout::visit(const TableRow& row, std::span<const std::string> added,
                        const std::function<void(size_t, std::optional<OutputValue>)>& take) const {
  std::vector<const Cell*> cells(input_width_);
  for (const Cell& cell : row.cells) cells[cell.column] = &cell;
  for (size_t index = 0; index < columns_.size(); ++index) {
    const OutputColumn& column = columns_[index];
    if (!column.type) {
      const Cell* cell = cells[column.source];
      take(index, cell != nullptr ? std::optional(OutputValue{cell->json, cell->text}) : std::nullopt);
      continue;
    }
    std::string_view json = added[column.source];
    if (column.property) json = split_json_object(json).find(*column.property);
    if (json.empty()) {
      take(index, OutputValue{"null", ""});
    } else if (column.type == ColumnType::json) {
      take(index, OutputValue{"", json});
    } else {
      take(index, OutputValue{json, json_value_text(json)});
    }
  }
}

}  // namespace millrace
