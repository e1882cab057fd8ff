// A model's weights as a back end would pack them, added up with the back end's own rules.
#pragma once

#include <cstdint>
#include <string>

#include "plan/cost/matrix_formats.h"

namespace millrace {

// Decides which kernels multiply a matrix.
enum class MatrixKind : uint8_t { dense, fp8, integer, k_quant };

struct MatrixTally {
  MatrixKind kind = MatrixKind::dense;
  double weights = 0;
  double bytes = 0;
  bool in_int8 = false;  // On a GPU. Weights that it holds in int8 are of the kind fp8, whose sizes they have.
};

struct WeightTally {
  std::string format;
  bool needs_other_checkpoint = false;

  uint64_t bytes = 0;  // As EngineInfo::weight_bytes.
  MatrixTally layers;
  MatrixTally head;
  MatrixTally experts;             // All of them. They are not among `layers`.
  double weights_after_cache = 0;  // Those past the last mixer that caches, which only output rows meet.

  // On a GPU:
  uint64_t rounding_bytes = 0;  // What the driver loses by handing out whole blocks.
  uint64_t staging_bytes = 0;   // The scratch that packing leaves behind.
  uint64_t panel_bytes = 0;
  int fp8_inputs = 0;       // The widest input of an FP8 multiply,
  int int8_inputs = 0;      // of an int8 one,
  int permuted_inputs = 0;  // and of one whose columns are reordered.
};

// Throws what the back end would for a matrix that it cannot take.
WeightTally tally_weights(const ModelSpec& spec, const MatrixFormats& formats, bool is_gpu);

}  // namespace millrace
