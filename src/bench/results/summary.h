// From traces to a cell's figures. docs/bench.md defines each.
#pragma once

#include <optional>
#include <vector>

#include "base/json_fwd.h"
#include "bench/load/driver.h"

namespace millrace {

// The most milliseconds that a request may take and still count towards goodput.
struct LatencyLimits {
  std::optional<double> ttft;
  std::optional<double> tpot;
  std::optional<double> e2e;
};

// {mean, p50, p90, p99, max, samples}, with percentiles interpolated as numpy's are. Each is null without samples.
Json distribution(std::vector<double> samples);

// Failed requests are counted, and left out of every other figure but the time. What was not measured is null.
Json summarize(const Measurement& measurement, std::optional<double> price_per_hour, const LatencyLimits& limits);

}  // namespace millrace
