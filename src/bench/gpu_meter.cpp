#include "bench/gpu_meter.h"

#include <dlfcn.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace millrace {
namespace {

// Both libraries return 0 for success.
template <typename... Args>
bool call_driver(void* library, const char* name, Args... args) {
  auto* function = reinterpret_cast<int (*)(Args...)>(dlsym(library, name));
  return function != nullptr && function(args...) == 0;
}

}  // namespace

GpuMeter::GpuMeter(int cuda_device) {
  // They stay loaded: drivers start threads.
  static void* const cuda = dlopen("libcuda.so.1", RTLD_NOW);
  static void* const nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (cuda == nullptr || nvml == nullptr) return;

  // CUDA and NVML number the cards differently, so they meet at the PCI address.
  int device = 0;
  std::array<char, 32> address{};
  if (call_driver(cuda, "cuDeviceGet", &device, cuda_device) &&
      call_driver(cuda, "cuDeviceGetPCIBusId", address.data(), static_cast<int>(address.size()), device) &&
      call_driver(nvml, "nvmlInit_v2") &&
      call_driver(nvml, "nvmlDeviceGetHandleByPciBusId_v2", address.data(), &device_)) {
    nvml_ = nvml;
    sampler_ = std::jthread([this](const std::stop_token& stop) { sample_utilization(stop); });
  }
}

std::optional<double> GpuMeter::joules() const {
  unsigned long long millijoules = 0;
  if (nvml_ == nullptr || !call_driver(nvml_, "nvmlDeviceGetTotalEnergyConsumption", device_, &millijoules)) {
    return std::nullopt;
  }
  return static_cast<double>(millijoules) / 1000;
}

std::optional<double> GpuMeter::busy_seconds() const {
  const double seconds = busy_seconds_;
  return seconds >= 0 ? std::optional(seconds) : std::nullopt;
}

// NVML has no running total of this, only the share of its last sampling period.
void GpuMeter::sample_utilization(const std::stop_token& stop) {
  std::array<unsigned, 2> percent{};  // Kernels, memory.
  double total = 0;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any pause;  // Unlike a sleep, it ends as soon as a stop is requested.
  auto last = std::chrono::steady_clock::now();
  while (!stop.stop_requested()) {
    const auto now = std::chrono::steady_clock::now();
    if (call_driver(nvml_, "nvmlDeviceGetUtilizationRates", device_, percent.data())) {
      total += std::chrono::duration<double>(now - last).count() * percent[0] / 100;
      busy_seconds_ = total;
    }
    last = now;
    pause.wait_for(lock, stop, std::chrono::milliseconds(100), [] { return false; });
  }
}

}  // namespace millrace
