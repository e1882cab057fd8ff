// The shape of one cell's traffic: how long its prompts and answers are, how many, and when they are sent.
#pragma once

#include <string>

namespace millrace {

struct Load {
  int input_len = 128;  // Includes the shared prefix.
  int output_len = 128;
  int shared_prefix_len = 0;
  int num_prompts = 0;      // 0: as many as `duration` allows, or else a number that suits the target.
  int concurrency = 0;      // The most requests in flight. 0: no bound.
  double request_rate = 0;  // Poisson arrivals a second. 0: each request goes as soon as `concurrency` lets it.
  double duration = 0;      // Seconds after which nothing more is sent. 0: no bound.
  std::string name;         // Of a built-in workload.
};

// Reads "[SHARED+]IN/OUT[xPROMPTS][@CONCURRENCY]", as in "128/128x4096" or "1024+64/1x2000@256", where IN counts
// the tokens after the shared ones. What it leaves out stays as in `load`. A built-in workload's name may stand for the
// lengths, as in "extractionx500". Throws a usage error.
Load parse_workload(const std::string& text, Load load);

bool is_built_in_workload(const std::string& name);

// Throws a usage error for settings that contradict each other.
void check_load(const Load& load);

}  // namespace millrace
