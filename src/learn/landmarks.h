// What the rows say of each other before any has a label. Landmarks are the centres of small groups of embeddings. The
// mean of those around a row keeps its topic and loses its wording, so a head learns topics from fewer examples.
#pragma once

#include <cstdint>
#include <vector>

#include "learn/linear_head.h"

namespace millrace {

class Landmarks {
 public:
  Landmarks() = default;  // Changes nothing.
  // `sample` must be in random order. With `appends`, a vector is lengthened by that mean, and a head can weigh the two
  // as its labels need. Otherwise they are blended, which halves the work of fitting.
  Landmarks(const FeatureRows& sample, bool appends);
  explicit Landmarks(std::vector<float> stored);  // From `values`. Throws Error.

  std::vector<float> values() const;
  int64_t multiplies() const { return std::ssize(centres_.values); }  // For each row.

  FeatureRows apply(FeatureRows features) const;

 private:
  void place(FeatureRows centres);
  // Calls `visit(row, distances)` with each of the first `rows` rows' distances from the landmarks.

  FeatureRows centres_;
  LinearHead distances_;  // Squared, less the row's own squared length.
  bool appends_ = false;
};

}  // namespace millrace
