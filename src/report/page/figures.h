// Numbers and names as a report writes them.
#pragma once

#include <string>
#include <string_view>

#include "base/wording.h"

namespace millrace::report {

// A figure that may not have been measured.
struct Reading {
  double value = 0;
  bool known = false;
  bool rough = false;  // A percentile of too few samples.

  explicit operator bool() const { return known; }
};

struct Interval {
  double low = 0;
  double high = 0;
};

std::string format_reading(const Reading& reading);  // Empty if it is not known, and after "~" if it is rough.

// Valid UTF-8 on one line: what could break a line or reverse the text around it becomes a space.
std::string printable(std::string_view text);

// For HTML and SVG, between tags or in a quoted attribute.
std::string escape_markup(std::string_view text);

}  // namespace millrace::report
