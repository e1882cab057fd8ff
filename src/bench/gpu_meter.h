// A GPU's own account of its energy and of how busy it is, through the driver's NVML library, loaded at run time.
#pragma once

#include <atomic>
#include <optional>
#include <stop_token>
#include <thread>

namespace millrace {

// Each reading is a running total, or nothing where NVML or the card does not tell. They move about ten times a second.
class GpuMeter {
 public:
  explicit GpuMeter(int cuda_device);

  std::optional<double> joules() const;
  std::optional<double> busy_seconds() const;  // In which a kernel was running.

 private:
  void sample_utilization(const std::stop_token& stop);

  void* nvml_ = nullptr;
  void* device_ = nullptr;
  std::atomic<double> busy_seconds_ = -1;  // Negative until the first reading.
  std::jthread sampler_;
};

}  // namespace millrace
