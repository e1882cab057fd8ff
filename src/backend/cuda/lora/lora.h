// Low-rank adapters on the device, chosen row by row.
#pragma once

#include <memory>
#include <span>

#include "backend/backend.h"
#include "backend/cuda/device/device.h"

namespace millrace::cuda {

class DeviceLora : public PackedLora {
 public:
  // `row_adapters` is device memory, [in.rows], with -1 for the base model and for padding. The launches depend on
  // the shapes alone, so that they can be recorded.
  virtual void add(Device& device, const int32_t* row_adapters, Tensor in, Tensor out) const = 0;

  // The most that `add` asks of Device::scratch for up to `rows` rows.
  virtual size_t scratch_bytes(int rows) const = 0;
};

std::unique_ptr<DeviceLora> pack_lora(Device& device, std::span<const LoraMatrix> matrices);

}  // namespace millrace::cuda
