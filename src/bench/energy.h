// A GPU's own count of the energy that it has used, through the driver's NVML library, loaded at run time.
#pragma once

#include <optional>

namespace millrace {

class EnergyMeter {
 public:
  explicit EnergyMeter(int cuda_device);

  // Since the driver was loaded; nothing where NVML or the card does not tell. It moves about ten times a second.
  std::optional<double> joules() const;

 private:
  void* device_ = nullptr;
  int (*read_millijoules_)(void* device, unsigned long long* energy) = nullptr;
};

}  // namespace millrace
