// Weights in 16 bits, or in 8 with a scale for each row, stacked into one Matrix. Converting and quantising happen on
// the device.
#include <algorithm>
#include <vector>

#include "backend/cuda/device_weight.h"
#include "backend/cuda/gemm/gemm_sm90.h"
#include "backend/cuda/gemm/matrix.h"
#include "backend/cuda/rows/row_ops.h"
#include "base/arithmetic.h"
#include "base/thread_pool.h"
#include "weights/array.h"

namespace millrace::cuda {
namespace {

// Where a part's rows go in the stack: row r to first + r / run * pitch + r % run.
struct RowPlacement {
  int first = 0;
  int run = 0;
  int pitch = 0;

  int operator()(int row) const { return first + row / run * pitch + row % run; }
};

Dense as_dense(const Weight& weight, ThreadPool& pool) {
  if (const auto* dense = sole_layout<Dense>(weight)) return *dense;
  const Array<uint16_t> values(weight.rows, weight.cols);
  pool.parallel_for(weight.rows, [&](int64_t row, int /*thread*/) {
    std::vector<float> decoded(weight.cols);
    decode_row(weight, static_cast<int>(row), decoded);
    from_floats(decoded, DType::bf16, values.row(row).data());
  });
  return {DType::bf16, values.bytes()};
}

class RowMajorWeight final : public DeviceWeight {
 public:
  RowMajorWeight(Device& device, std::span<const Weight> parts, Activation gate, DType dtype) {
    const bool is_gated = gate != Activation::none;
    int rows = 0;
    for (const Weight& part : parts) rows += part.rows;
    inputs = parts[0].cols;
    outputs = is_gated ? rows / 2 : rows;
    if (inputs % 32 != 0 || (is_gated && outputs % kGateInterleave != 0)) {
      fail("the GPU kernels cannot take a matrix of {} x {}; use --device cpu for this model", outputs, inputs);
    }
    input_dtype = dtype == DType::fp8 && device.target().kernels == Kernels::sm80 ? device.dtype() : dtype;
    if (is_gated && dtype == DType::fp8 && outputs % 32 == 0 && gates_to_fp8(device.target()))
      fewest_rows_to_fp8 = kFewestRowsToFp8;

    matrix_ = {.values = {nullptr, dtype, rows, inputs}, .gate = gate};
    bytes = rows * matrix_.values.row_bytes();
    values_ = device.allocate(bytes);
    matrix_.values.data = values_.get();
    if (is_8_bit(dtype)) {
      scales_ = device.allocate((rows + kScalePadding) * sizeof(float));
      matrix_.values.scales = reinterpret_cast<float*>(scales_.get());
      bytes += rows * sizeof(float);
    }

    std::vector<float> given_scales;
    int first = 0;
    for (const Weight& part : parts) {
      const RowPlacement placement = {first, kGateInterleave, is_gated ? 2 * kGateInterleave : kGateInterleave};
      if (const Fp8* fp8 = sole_layout<Fp8>(part); fp8 != nullptr && dtype == DType::fp8) {
        given_scales.resize(rows);
        const std::span<const float> scales = fp8->scales.as<float>();
        for (int row = 0; row < part.rows; ++row) given_scales[placement(row)] = scales[row / fp8->block_rows];
        place(device, fp8->codes, DType::fp8, part.rows, placement);
      } else {
        const Dense dense = as_dense(part, device.threads());
        place(device, dense.values, dense.dtype, part.rows, placement);
      }
      first += is_gated ? kGateInterleave : part.rows;
    }
    device.upload(std::as_bytes(std::span(given_scales)), scales_.get());
    // Multiplies read constant weights ahead of the kernel before them, which must not be the one that wrote these.
    check(cudaStreamSynchronize(device.stream()), "packing weights");
  }

  void multiply(Device& device, const Linear& op) const override {
    std::byte* scratch = device.scratch(scratch_bytes(device, op.in.rows));
    Multiply whole = {narrowed(device, op.in, input_dtype, scratch), op.bias, op.accumulate, op.out, op.out.cols};
    if (op.out.dtype != DType::fp8) return cuda::multiply(device, matrix_, whole);
    MILLRACE_CHECK(op.in.rows >= fewest_rows_to_fp8);
    whole.run_scales = reinterpret_cast<float*>(scratch + narrowed_bytes(op.in.rows, inputs));
    cuda::multiply(device, matrix_, whole);
    level_runs(device, whole.run_scales, op.out);
  }

  std::optional<ChainedWeight> chained(DType /*input*/) const override { return ChainedWeight{.matrix = matrix_}; }

  void multiply_experts(Device& device, const Multiply& op) const override { cuda::multiply(device, matrix_, op); }

  void look_up(Device& device, const Token* ids, float scale, Tensor out) const override {
    look_up_rows(device, matrix_.values, ids, scale, out);
  }

  size_t scratch_bytes(const Device& /*device*/, int rows) const override {
    const size_t run_scales = rows >= fewest_rows_to_fp8 ? sizeof(float) * rows * ceil_div(outputs, kFp8RunCols) : 0;
    return is_8_bit(input_dtype) ? narrowed_bytes(rows, inputs) + run_scales : 0;
  }

 private:
  void place(Device& device, const Bytes& host, DType dtype, int rows, const RowPlacement& placement) const {
    const size_t row_bytes = inputs * dtype_size(dtype);
    if (dtype == matrix_.values.dtype && placement.run == placement.pitch) {
      return device.upload({host.data(), rows * row_bytes}, matrix_.values.slice(placement.first, rows).data);
    }
    for (int row = 0; row < rows; row += kStagedRows) {
      const int count = std::min(kStagedRows, rows - row);
      const Tensor from = {device.scratch(count * row_bytes), dtype, count, inputs};
      const Tensor to = matrix_.values.slice(placement(row), count);
      device.upload({host.data() + row * row_bytes, count * row_bytes}, from.data);
      if (dtype != to.dtype) {
        convert_rows(device, from, to, placement.run, placement.pitch);
        continue;
      }
      const size_t run_bytes = placement.run * row_bytes;
      check(cudaMemcpy2DAsync(to.data, placement.pitch * row_bytes, from.data, run_bytes, run_bytes,
                              count / placement.run, cudaMemcpyDeviceToDevice, device.stream()),
            "packing weights");
    }
  }

  Buffer values_;
  Buffer scales_;
  Matrix matrix_;
};

}  // namespace

Tensor narrowed(Device& device, Tensor in, DType dtype, std::byte* scratch) {
  if (in.dtype == dtype) return in;
  const Tensor out = {scratch, dtype, in.rows, in.cols,
                      reinterpret_cast<float*>(scratch + static_cast<size_t>(in.rows) * in.cols)};
  convert_rows(device, in, out);
  return out;
}

std::unique_ptr<DeviceWeight> pack_row_major(Device& device, std::span<const Weight> parts, Activation gate,
                                             DType dtype) {
  return std::make_unique<RowMajorWeight>(device, parts, gate, dtype);
}

}  // namespace millrace::cuda
