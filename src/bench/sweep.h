// `millrace bench`: every load on every model, as a table on standard output and a result file.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "bench/load/load.h"
#include "bench/results/summary.h"
#include "bench/target/target.h"
#include "engine/options.h"

namespace millrace {

// The cells that are measured on one load of a model.
struct Stage {
  EngineOptions engine;  // Of a server, only `model` counts.
  std::vector<Load> loads;
  bool optional = false;  // A suite's further format, which a checkpoint need not allow.
};

struct Sweep {
  std::vector<Stage> stages;
  std::string suite;  // The name of the one that made the stages, if any.
  std::function<std::unique_ptr<Target>(const EngineOptions&)> open;
  std::string url;                       // Recorded; empty in process.
  std::string prompt_format;             // Likewise; empty unless it was chosen.
  std::filesystem::path dataset;         // Empty: random prompts.
  std::optional<double> warmup_seconds;  // Default: a few short requests.
  uint64_t seed = 0;                     // Of the prompts and their arrival times.
  std::optional<double> price_per_hour;
  LatencyLimits limits;
  std::filesystem::path json;
  bool resume = false;
};

struct SweepOutcome {
  int measured_cells = 0;  // With a request that succeeded.
  int faulty_cells = 0;  // With one that failed, or with a model or a length that did not fit, unless a suite chose it.
};

SweepOutcome run_sweep(const Sweep& sweep);

}  // namespace millrace
