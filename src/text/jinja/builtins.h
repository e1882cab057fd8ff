// The operators, filters, tests and methods that a template can use.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/value.h"

namespace millrace::jinja {

struct Arguments {
  List positional;
  std::vector<std::pair<std::string_view, Value>> keywords;

  // The argument in this place or of this name; undefined if it was not given.
  const Value& get(size_t index, std::string_view name = {}) const;
};

using Builtin = Value (*)(const Value& subject, const Arguments& arguments);
using Operation = Value (*)(const Value& left, const Value& right);

// Each is null for an unknown name.
Operation find_operation(std::string_view symbol);
Builtin find_filter(std::string_view name);
Builtin find_test(std::string_view name);
Builtin find_string_method(std::string_view name);
Builtin find_mapping_method(std::string_view name);

// As in jinja2, what an object lacks is undefined, and looking into an undefined value is an error.
Value get_attribute(const Value& object, const std::string& name);
Value get_item(const Value& object, const Value& key);
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

Value join(const List& items, const MarkedText& separator);

// For the tables of the functions above.
template <typename Function>
struct Named {
  std::string_view name;
  Function function;
};

template <typename Function, size_t kSize>
Function find_named(const Named<Function> (&table)[kSize], std::string_view name) {
  for (const Named<Function>& entry : table) {
    if (entry.name == name) return entry.function;
  }
  return nullptr;
}

}  // namespace millrace::jinja
