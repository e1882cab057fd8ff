// A model's weights on a device.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace millrace {

// FP32 values on a device, or none.
struct DeviceVector {
  static DeviceVector of(std::span<const float> values, Backend& backend) {
    DeviceVector vector = {backend.allocate(values.size_bytes())};
    backend.upload(std::as_bytes(values), vector.buffer.get());
    return vector;
  }

  Buffer buffer;

  const float* data() const { return reinterpret_cast<const float*>(buffer.get()); }
};

struct PackedProjection {
  std::unique_ptr<PackedWeight> weight;
  DeviceVector bias;
  std::unique_ptr<PackedLora> lora;  // Null if no adapter changes it.
};

struct PackedLayer {
  DeviceVector attention_norm;
  PackedProjection qkv;
  DeviceVector q_norm;
  DeviceVector k_norm;
  PackedProjection attention_output;
  DeviceVector attention_post_norm;

  DeviceVector mlp_norm;
  PackedProjection gate_up;
  PackedProjection down;
  DeviceVector mlp_post_norm;
};

struct PackedModel {
  std::unique_ptr<PackedWeight> embeddings;
  std::vector<PackedLayer> layers;
  DeviceVector final_norm;
  std::unique_ptr<PackedWeight> head;  // Null if the embeddings serve as the head, or there is none.

  bool has_adapters = false;  // Then gate_up is packed ungated: an adapter comes between multiply and gate.
  std::string quantization;
  size_t bytes = 0;
};

}  // namespace millrace
