#include "report/page/axis.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "report/page/figures.h"

namespace millrace::report {
namespace {

constexpr double kLeastTickGap = 0.14;

// The least of 1, 2 or 5 times a power of ten that is not below `least`.
double round_step(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least * (1 - 1e-9)) return factor * power;
  }
  return 10 * power;
}

}  // namespace

double Axis::share(double value) const {
  if (low == high) return 0.5;
  return logarithmic ? (std::log(value) - std::log(low)) / (std::log(high) - std::log(low))
                     : (value - low) / (high - low);
}

Axis linear_axis(const std::vector<double>& values, bool from_zero) {
  auto [least, most] = std::ranges::minmax(values);
  if (from_zero) least = std::min(least, 0.0);
  const double step = round_step(std::max({(most - least) / 5, std::abs(most) / 200, 1e-9}));
  const double first = std::floor(least / step);
  const int steps = std::max(static_cast<int>(std::ceil(most / step) - first), 1);
  Axis axis{.low = first * step, .high = (first + steps) * step};
  for (int i = 0; i <= steps; ++i) axis.ticks.push_back((first + i) * step);
  return axis;
}

Axis logarithmic_axis(const std::vector<double>& values) {
  const auto [least, most] = std::ranges::minmax(values);
  const int first = static_cast<int>(std::floor(std::log10(least)));
  const int last = std::max(static_cast<int>(std::ceil(std::log10(most))), first + 1);
  Axis axis{.logarithmic = true, .low = std::pow(10, first), .high = std::pow(10, last)};
  for (int power = first; power <= last; power += 1 + (last - first) / 8) {
    axis.ticks.push_back(std::pow(10, power));
    if (last - first <= 2 && power < last) axis.ticks.push_back(3 * std::pow(10, power));
  }
  return axis;
}

Axis swept_axis(std::vector<double> values) {
  std::ranges::sort(values);
  Axis axis{.logarithmic = true, .low = values.front(), .high = values.back()};
  for (const double value : values) {
    if (axis.ticks.empty() || axis.share(value) - axis.share(axis.ticks.back()) >= kLeastTickGap)
      axis.ticks.push_back(value);
  }
  axis.ticks.back() = axis.high;
  return axis;
}

std::string tick_label(double value) {
  if (value >= 1e6 && std::fmod(value, 1e4) == 0) return fmt::format("{:g}M", value / 1e6);
  if (value >= 1000 && std::fmod(value, 100) == 0) return fmt::format("{:g}k", value / 1000);
  return value >= 1000 ? format_figure(value) : fmt::format("{:g}", value);
}

}  // namespace millrace::report
