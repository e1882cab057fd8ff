// What a benchmark sends requests to: an engine in this process, or a server.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/json_fwd.h"
#include "bench/limits.h"

namespace millrace {

using BenchClock = std::chrono::steady_clock;

struct BenchPrompt {
  std::vector<Token> tokens;
  const Json* body = nullptr;  // In place of tokens, a data set's row: `messages` and perhaps `tools`, or `prompt`.
  int output_len = 0;
};

// What happened to one request. It is only appended to while a load runs; all arithmetic comes afterwards.
struct Trace {
  struct Arrival {
    BenchClock::time_point time;
    int tokens = 0;
  };

  BenchClock::time_point due;
  BenchClock::time_point end;
  std::vector<Arrival> arrivals;
  int prompt_tokens = 0;
  int output_tokens = 0;
  std::optional<int> cached_tokens;
  std::string error;  // Empty on success.
};

// Empty strings and zeros are not known.
struct TargetInfo {
  std::string device;
  std::string dtype;
  std::string quantization;
  std::string cache_dtype;
  bool is_cpu = false;
  bool generates = true;  // Otherwise an answer is one vector, class or score, which counts as one token.
  Token first_token = 0;  // Random prompts are drawn from `token_count` ids that start here.
  int token_count = 0;
  int max_model_len = 0;
  int max_num_seqs = 0;
  int max_num_batched_tokens = 0;
  uint64_t weight_bytes = 0;
  uint64_t cache_bytes = 0;
  int64_t cache_tokens = 0;
  double load_seconds = 0;
  Roofline roofline;
};

// Running totals, and the peak so far.
struct TargetCounters {
  std::optional<int64_t> steps;
  std::optional<int64_t> preemptions;
  std::optional<uint64_t> peak_memory_bytes;
  std::optional<double> joules;
  std::optional<double> busy_seconds;
};

class Target {
 public:
  virtual ~Target() = default;

  virtual const TargetInfo& info() const = 0;
  virtual TargetCounters counters() const = 0;

  // Asks for exactly `output_len` tokens, fills in all of `trace` but its `due` and `end`, then calls `done`: once,
  // on any thread, also if the request fails.
  virtual void send(BenchPrompt prompt, Trace& trace, std::function<void()> done) = 0;

  // Makes all that is in flight end soon.
  virtual void cancel_all() = 0;
};

}  // namespace millrace
