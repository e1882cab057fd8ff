// The page that Prometheus reads. What vLLM also reports has vLLM's name, so that dashboards and autoscalers carry
// over.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string>

#include "engine/request.h"

namespace millrace {

class Engine;

class Metrics {
 public:
  void add_first_token(double seconds);
  void add_finished_choice(FinishReason reason);
  void add_finished_request(double seconds);

  std::string render(const Engine& engine, int64_t open_sequences) const;

 private:
  struct Histogram {
    static constexpr std::array kBounds{0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0};

    void add(double value);

    std::array<int64_t, kBounds.size() + 1> counts{};  // Each counts all values up to its bound.
    double sum = 0;
  };

  mutable std::mutex mutex_;
  Histogram first_token_;
  Histogram end_to_end_;
  std::array<int64_t, 4> finished_{};  // Stopped, cut off, cancelled, failed.
};

}  // namespace millrace
