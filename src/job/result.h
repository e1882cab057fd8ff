// What a job keeps of its rows and of itself.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace millrace {

enum class Outcome : uint8_t { pending, stop, length, repetition, failed };

inline constexpr std::string_view kOutcomeNames[] = {"pending", "stop", "length", "repetition", "failed"};
constexpr std::string_view outcome_name(Outcome outcome) { return kOutcomeNames[static_cast<int>(outcome)]; }

struct RowResult {
  Outcome outcome = Outcome::pending;
  bool truncated = false;  // Its input was shortened.
  std::string json;        // On one line. Its shape is the task's own.
};

// What would otherwise differ between the runs of one job.
struct JobStamp {
  int64_t created = 0;        // Unix time.
  int64_t template_time = 0;  // See template_clock().
  std::string model_name;
};

}  // namespace millrace
