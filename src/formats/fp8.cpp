// FP8 matrices, of compressed-tensors and of `quant_method: fp8`. Both store a multiplier, whatever they call it.
#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "formats/matrix_readers.h"

namespace millrace {
namespace {

// Kernels that widen a code with shifts would take it for 480, and give a wrong answer that looks sound.
void reject_nan_codes(const StoredMatrix& matrix, const StoredTensor& codes) {
  const size_t cols = matrix.cols;
  matrix.workers.for_runs(matrix.rows, [&](size_t first, size_t end) {
    for (size_t row = first; row < end; ++row) {
      const std::byte* bytes = codes.data.data() + row * cols;
      if (std::memchr(bytes, 0x7F, cols) != nullptr || std::memchr(bytes, 0xFF, cols) != nullptr) {
        codes.reject("holds a NaN in row {}: the file is corrupt", row);
      }
    }
  });
}

}  // namespace

Weight read_fp8(const StoredMatrix& matrix) {
  const int rows = matrix.rows;
  const int cols = matrix.cols;
  const StoredTensor& codes = matrix.at("weight");
  codes.expect("F8_E4M3", {rows, cols});
  reject_nan_codes(matrix, codes);
  const StoredTensor& scale =
      matrix.at(matrix.find("weight_scale_inv") != nullptr ? "weight_scale_inv" : "weight_scale");
  std::vector<float> scales = scale.floats();

  Fp8 layout{1, cols, codes.data};
  if (scales.size() == 1) {
    scales = std::vector<float>(rows, scales.front());
  } else if (scale.shape != Shape{rows} && scale.shape != Shape{rows, 1}) {
    layout.block_rows = matrix.config.block_rows;
    layout.block_cols = std::min(matrix.config.block_cols, cols);
    scale.expect_shape({ceil_div(rows, layout.block_rows), ceil_div(cols, layout.block_cols)});
  }
  layout.scales = Bytes(std::move(scales));
  return {rows, cols, {{cols, std::move(layout)}}, {}};
}

}  // namespace millrace
