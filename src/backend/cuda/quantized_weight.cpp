#include "backend/cuda/device_weight.h"

namespace millrace::cuda {

std::unique_ptr<DeviceWeight> pack_quantized(Device& /*device*/, std::span<const Weight> /*parts*/,
                                             const PackOptions& /*options*/) {
  fail("the CUDA back end cannot run integer or block-scaled weights: use --device cpu");
}

}  // namespace millrace::cuda
