// A column of a row, or a value within it, as {a.b} names one.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "table/row.h"

namespace millrace {

struct ValuePath {
  size_t column = 0;
  std::vector<std::string> keys;  // Of objects, or places in arrays from 0.

  bool operator==(const ValuePath&) const = default;
};

bool names_a_value(std::span<const std::string> columns, std::string_view name);

// A column of that very name comes before a nested value. Throws as find_column does.
ValuePath find_value(std::span<const std::string> columns, std::string_view name, std::string_view user);

std::vector<std::string> split_keys(std::string_view path);  // At its dots.

// The JSON within `json`. Empty if it is absent; null if something on the way is.
std::string_view nested_json(std::string_view json, std::span<const std::string> keys);

// As a prompt shows it. Nothing if the row lacks it.
std::optional<std::string> value_text(const TableRow& row, const ValuePath& path);

}  // namespace millrace
