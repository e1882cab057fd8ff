// The last steps from a pooled hidden state to a vector, probabilities or a score. They are small, and run on the host.
#pragma once

#include <vector>

#include "model/model_spec.h"

namespace millrace {

class PooledHead {
 public:
  PooledHead(const Checkpoint& checkpoint, const ModelSpec& spec, bool dummy_weights);

  // `dimensions` keeps that many of a vector's values; 0 keeps all. Empty if a value is not finite.
  std::vector<float> apply(std::vector<float> pooled, int dimensions) const;

 private:
  struct Layer {
    std::vector<float> weights;  // [outputs, inputs]; empty if it is a curve alone.
    std::vector<float> bias;
    HeadCurve curve = HeadCurve::none;
    std::vector<float> norm_weights;
    std::vector<float> norm_bias;
  };

  std::vector<Layer> layers_;
  float epsilon_;
  Squash squash_;
  bool normalizes_;
};

}  // namespace millrace
