#include "bench/energy.h"

#include <dlfcn.h>

#include <array>

namespace millrace {
namespace {

// Both libraries return 0 for success.
template <typename... Args>
bool call_driver(void* library, const char* name, Args... args) {
  auto* function = reinterpret_cast<int (*)(Args...)>(dlsym(library, name));
  return function != nullptr && function(args...) == 0;
}

}  // namespace

EnergyMeter::EnergyMeter(int cuda_device) {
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
    read_millijoules_ =
        reinterpret_cast<decltype(read_millijoules_)>(dlsym(nvml, "nvmlDeviceGetTotalEnergyConsumption"));
  }
}

std::optional<double> EnergyMeter::joules() const {
  unsigned long long millijoules = 0;
  if (read_millijoules_ == nullptr || read_millijoules_(device_, &millijoules) != 0) return std::nullopt;
  return static_cast<double>(millijoules) / 1000;
}

}  // namespace millrace
