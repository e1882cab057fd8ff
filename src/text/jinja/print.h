// Values as text, the way that Python's str and json.dumps write them.
#pragma once

#include <optional>
#include <string>

#include "text/jinja/value.h"

namespace millrace::jinja {

struct JsonStyle {
  bool ascii_only = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string comma = ", ";
  std::string colon = ": ";
};

void print(const Value& value, MarkedText& out);
Value to_text(const Value& value);
Value to_json(const Value& value, const JsonStyle& style);

}  // namespace millrace::jinja
