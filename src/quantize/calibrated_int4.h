// Activation-aware int4, after Lin et al., "AWQ" (2023). Columns whose inputs are large are scaled up before rounding,
// and whatever makes those inputs is scaled down to match, so the unrounded model computes the same. Each group's
// range is then narrowed as far as lowers its error, weighted by the mean square of the inputs.
#pragma once

#include "base/thread_pool.h"
#include "quantize/calibration.h"
#include "quantize/source_model.h"

namespace millrace {

// Replaces the layer's matrices with int4 ones, and rescales its vectors, which will be stored as `vector_dtype`.
void quantize_calibrated(SourceLayer& layer, const LayerActivity& activity, const ModelSpec& spec, DType vector_dtype,
                         ThreadPool& pool);

}  // namespace millrace
