// A chart's axis: its range, its ticks, and where a value lies on it.
#pragma once

#include <string>
#include <vector>

namespace millrace::report {

struct Axis {
  bool logarithmic = false;
  double low = 0;
  double high = 1;
  std::vector<double> ticks;

  double share(double value) const;  // 0 at `low` and 1 at `high`.
};

// Each covers all of `values`, of which there is at least one. A logarithmic axis needs them above 0.
Axis linear_axis(const std::vector<double>& values, bool from_zero);
Axis logarithmic_axis(const std::vector<double>& values);
// Logarithmic, with ticks at as many of the values as a phone has room for.
Axis swept_axis(std::vector<double> values);

std::string tick_label(double value);  // "0.25", "1,024", "32k", "1.5M"

}  // namespace millrace::report
