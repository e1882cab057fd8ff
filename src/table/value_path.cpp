#include "table/value_path.h"

#include <charconv>
#include <ranges>

#include "base/json_text.h"
#include "base/names.h"
#include "table/column_names.h"

namespace millrace {
namespace {

// The longest start of `name`, up to a dot or its end, that names a column. Its size, or npos.
size_t column_part(std::span<const std::string> columns, std::string_view name) {
  size_t size = name.size();
  while (size != name.npos && matching_columns(columns, name.substr(0, size)).empty()) {
    size = size == 0 ? name.npos : name.rfind('.', size - 1);
  }
  return size;
}

}  // namespace

bool names_a_value(std::span<const std::string> columns, std::string_view name) {
  return column_part(columns, name) != name.npos;
}

ValuePath find_value(std::span<const std::string> columns, std::string_view name, std::string_view user) {
  const size_t size = column_part(columns, name);
  ValuePath path{.column = find_column(columns, name.substr(0, size), user)};
  if (size < name.size()) path.keys = split_keys(name.substr(size + 1));
  return path;
}

std::vector<std::string> split_keys(std::string_view path) {
  std::vector<std::string> keys;
  for (const auto key : std::views::split(path, '.')) keys.emplace_back(key.begin(), key.end());
  return keys;
}

std::string_view nested_json(std::string_view json, std::span<const std::string> keys) {
  for (const std::string& key : keys) {
    json = trim_spaces(json);
    if (json == "null") break;
    size_t index = 0;
    const bool is_index =
        !key.empty() && std::from_chars(key.data(), key.data() + key.size(), index).ptr == key.data() + key.size();
    const std::vector<std::string_view> items = is_index ? split_json_array(json) : std::vector<std::string_view>();
    json = index < items.size() ? items[index] : split_json_object(json).find(key);
  }
  return json;
}

std::optional<std::string> value_text(const TableRow& row, const ValuePath& path) {
  const Cell* cell = row.find(path.column);
  if (cell == nullptr) return std::nullopt;
  if (path.keys.empty() || cell->text.empty()) return clean_text(*cell);
  const std::string_view json = nested_json(cell->text, path.keys);  // A cell of CSV may hold JSON too.
  return json.empty() ? std::nullopt : std::optional(json_value_text(json));
}

}  // namespace millrace
