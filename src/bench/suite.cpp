#include "bench/suite.h"

#include <algorithm>
#include <initializer_list>

namespace millrace {
namespace {

std::vector<Load> suite_loads(std::initializer_list<int> concurrencies, std::initializer_list<int> prompt_lengths,
                              std::initializer_list<const char*> workloads) {
  std::vector<Load> loads;
  for (const int users : concurrencies) loads.push_back({.num_prompts = 2 * users, .concurrency = users});
  for (const int length : prompt_lengths) {
    loads.push_back({.input_len = length, .output_len = 16, .num_prompts = 3, .concurrency = 1});
  }
  for (const char* workload : workloads) loads.push_back(parse_workload(workload, {}));
  return loads;
}

}  // namespace

std::vector<Stage> suite_stages(std::string_view suite, const std::vector<EngineOptions>& engines) {
  const std::initializer_list<const char*> jobs = {"128/128x1024", "classificationx1024", "extractionx128",
                                                   "summarisationx64"};
  std::vector<Stage> stages;
  for (const EngineOptions& engine : engines) {
    if (suite == "quick") {
      stages.push_back({engine, suite_loads({1, 8, 64}, {256, 2048, 8000}, jobs)});
    } else if (stages.empty() || stages.back().engine.model != engine.model) {
      stages.push_back(
          {engine, suite_loads({1, 2, 4, 8, 16, 32, 64, 128, 256, 512}, {256, 1024, 4000, 8000, 16000, 32000}, jobs)});
    } else {
      stages.push_back({engine, suite_loads({1, 64}, {}, {"128/128x1024"}), true});
    }
  }
  return stages;
}

std::vector<EngineOptions> vary_formats(const std::vector<EngineOptions>& engines) {
  std::vector<EngineOptions> varied;
  for (const EngineOptions& engine : engines) {
    varied.push_back(engine);
    for (const char* format : {"fp8", "int4", "q8_0", engine.dummy_weights ? "q4_k_m" : "q4_0"}) {
      varied.emplace_back(engine).quantization = format;
    }
    varied.emplace_back(engine).fp8_cache = true;
  }
  return varied;
}

std::optional<Load> sized_for_cpu(Load load) {
  if (load.concurrency > 16 || load.input_len > 4096) return std::nullopt;
  load.num_prompts = std::min(load.num_prompts, 16);
  return load;
}

}  // namespace millrace
