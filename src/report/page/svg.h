// Charts as SVG. Horizontal positions are per cents and all else is in pixels, so a chart fills any width while its
// text keeps its size, and no script is needed.
#pragma once

#include <string>
#include <string_view>

#include "report/page/document.h"

namespace millrace::report {

// Labels reach out of the body's width by the margins, for which whoever places it leaves room.
struct Drawing {
  std::string body;
  int height = 0;
  int left = 0;
  int right = 0;
};

Drawing draw(const Chart& chart);

// The colours, and the rules for a drawing's classes.
std::string_view chart_style();

// The chart with its title and legend, as a file of its own.
std::string svg_file(const Chart& chart);

}  // namespace millrace::report
