// Weights as the CUDA back end holds them.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "backend/backend.h"
#include "backend/cuda/chain/chain_kernel.h"
#include "backend/cuda/device/device.h"
#include "backend/cuda/gemm/matrix.h"
#include "backend/cuda/memory_plan.h"

namespace millrace::cuda {

class DeviceWeight : public PackedWeight {
 public:
  virtual void multiply(Device& device, const Linear& op) const = 0;

  // None if a chain cannot multiply inputs of this type by it.
  virtual std::optional<ChainedWeight> chained(DType input) const = 0;

  // For a weight that was packed for experts. Tiles of kStreamedExpertRows need one that streams.
  virtual void multiply_experts(Device& device, const Multiply& op) const = 0;
  virtual bool streams() const { return false; }

  // out[i] = scale * row `ids[i]`, for a weight that was packed for lookup. `ids` is device memory.
  virtual void look_up(Device& device, const Token* ids, float scale, Tensor out) const = 0;

  // The most that `multiply` asks of Device::scratch for up to `rows` rows.
  virtual size_t scratch_bytes(const Device& device, int rows) const = 0;
};

// `in` as it is, if it has the type `dtype`. Otherwise a copy in that 8-bit type, in narrowed_bytes at `scratch`.
Tensor narrowed(Device& device, Tensor in, DType dtype, std::byte* scratch);

// `dtype` is from row_major_dtype.
std::unique_ptr<DeviceWeight> pack_row_major(Device& device, std::span<const Weight> parts, Activation gate,
                                             DType dtype);

// Everything else: integer layouts, block-scaled FP8, and mixtures.
std::unique_ptr<DeviceWeight> pack_quantized(Device& device, std::span<const Weight> parts, const PackOptions& options);

}  // namespace millrace::cuda
