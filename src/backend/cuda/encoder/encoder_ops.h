// An encoder's ops on a GPU.
#pragma once

#include <memory>

#include "backend/cuda/device/device.h"
#include "backend/encoder_plan.h"

namespace millrace::cuda {

inline constexpr int kEncoderTileQueries = 16;

std::unique_ptr<EncoderBatch> make_device_encoder_batch(Device& device, const BatchLimits& limits);

// `tiles` is device memory. Queries and keys have been turned by then.
void attend_both_ways(Device& device, const EncoderAttention& op, const EncoderTile* tiles, int tile_count);

}  // namespace millrace::cuda
