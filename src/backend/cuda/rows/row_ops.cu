#include "backend/cuda/rows/row_ops.h"

#include "backend/cuda/device/launch.cuh"
#include "backend/cuda/rows/row_tile.cuh"

namespace millrace::cuda {
namespace {

using NormTile = RowTile<2>;
using ConvertTile = RowTile<4>;

template <typename Tile>
LaunchShape block_for_each_row(int rows, int cols, int most_threads = 1024) {
  if (cols % 8 != 0 || Tile::threads(cols) > most_threads) {
    fail("the GPU kernels cannot take rows of {} values; use --device cpu for this model", cols);
  }
  return {dim3(rows), dim3(Tile::threads(cols))};
}

__host__ __device__ constexpr int most_norm_threads(bool has_delta) { return has_delta ? 512 : 1024; }

// Too few blocks fit an SM to keep memory busy, so each calls into L2 the row that is `lead` blocks behind it.
template <bool HasDelta>
__global__ void __launch_bounds__(most_norm_threads(HasDelta)) add_norm_kernel(AddNorm op, int lead) {
  start_next_kernel();
  const int row = row_from_last();
  const int cols = op.residual.cols;
  NormTile weights, values;
  const auto load_weights = [&](const float* from) { weights.load_floats(from, from != nullptr ? cols : 0); };
  load_weights(HasDelta && op.delta_weight != nullptr ? op.delta_weight : op.weight);
  wait_for_previous_kernel();
  values.load_halves(op.residual, row);
  if (row >= lead && threadIdx.x * 64 < cols)
    prefetch_line(static_cast<const uint16_t*>(op.residual.data) + static_cast<size_t>(row - lead) * cols +
                  threadIdx.x * 64);
  if constexpr (HasDelta) {
    NormTile delta;
    delta.load_halves(op.delta, row);
    if (op.delta_weight != nullptr) {
      delta.rms_norm(weights, cols, op.epsilon);
      load_weights(op.weight);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      // Later layers see the rounded sum, so this one does too.
      values.part[i].add(delta.part[i]);
      values.part[i] = Octet::unpack(op.residual.dtype, (values.part[i] * op.scale).pack(op.residual.dtype));
    }
    values.store(op.residual, row);
  }
  if (op.weight != nullptr) values.rms_norm(weights, cols, op.epsilon);
  values.store(op.out, row);
}

__global__ void __launch_bounds__(1024) convert_kernel(Tensor in, Tensor out, int run, int pitch) {
  start_next_kernel();
  wait_for_previous_kernel();
  const int row = row_from_last();
  ConvertTile values;
  values.load(in, row);
  values.store(out, run == 0 ? row : row / run * pitch + row % run);
}

__global__ void __launch_bounds__(1024) look_up_kernel(Tensor table, const Token* ids, float scale, Tensor out) {
  start_next_kernel();
  wait_for_previous_kernel();
  NormTile values;
  values.load(table, ids[blockIdx.x]);
  for (Octet& octet : values.part) octet = octet * scale;
  values.store(out, static_cast<int>(blockIdx.x));
}

__device__ void copy_words(const void* from, void* to, size_t bytes) {
  for (size_t i = threadIdx.x; i < bytes / 16; i += blockDim.x) {
    static_cast<uint4*>(to)[i] = static_cast<const uint4*>(from)[i];
  }
}

__global__ void gather_kernel(Tensor in, const int32_t* indices, Tensor out, size_t row_bytes) {
  start_next_kernel();
  wait_for_previous_kernel();
  const int32_t from = indices[blockIdx.x];
  copy_words(static_cast<std::byte*>(in.data) + from * row_bytes,
             static_cast<std::byte*>(out.data) + blockIdx.x * row_bytes, row_bytes);
  if (is_8_bit(in.dtype) && threadIdx.x == 0) out.scales[blockIdx.x] = in.scales[from];
}

__global__ void copy_pages_kernel(std::byte* cache, int pages, size_t page_bytes, const Backend::PageCopy* copies) {
  wait_for_previous_kernel();
  std::byte* layer = cache + blockIdx.y * page_bytes * pages;
  copy_words(layer + copies[blockIdx.x].from * page_bytes, layer + copies[blockIdx.x].to * page_bytes, page_bytes);
}

__global__ void resolve_kernel(const Token* tokens, const Token* sampled, int count, Token* ids) {
  start_next_kernel();
  wait_for_previous_kernel();
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < count) ids[i] = tokens[i] >= 0 ? tokens[i] : max(sampled[-1 - tokens[i]], 0);
}

// One row's columns, as a tensor of their own.
__device__ Tensor row_of_columns(const Columns& columns, int cols) {
  const Tensor& whole = columns.of;
  return {static_cast<uint16_t*>(whole.data) + size_t{blockIdx.x} * whole.cols + columns.first, whole.dtype, 1, cols};
}

__global__ void __launch_bounds__(1024) gate_kernel(Gate op) {
  start_next_kernel();
  wait_for_previous_kernel();
  const auto* gates = static_cast<const uint4*>(row_of_columns(op.gate, op.out.cols).data);
  ConvertTile values;
  values.load_halves(row_of_columns(op.up, op.out.cols), 0);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (values.column(i) >= op.out.cols) continue;
    const Octet gate = Octet::unpack(op.gate.of.dtype, gates[values.column(i) / 8]);
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      float& value = values.part[i].at[j];
      value = op.activation == Activation::sigmoid ? value * fast_sigmoid(gate.at[j])
                                                   : gated(op.activation, gate.at[j], value);
    }
  }
  values.store(op.out, static_cast<int>(blockIdx.x));
}

__global__ void __launch_bounds__(1024) norm_columns_kernel(ColumnNorm op) {
  start_next_kernel();
  NormTile weights, values;
  weights.load_floats(op.weight, op.cols);
  wait_for_previous_kernel();
  const Tensor row = row_of_columns(op.values, op.cols);
  values.load_halves(row, 0);
  values.rms_norm(weights, op.cols, op.epsilon);
  values.store(row, 0);
}

bool is_in_octets(const Columns& columns) { return columns.first % 8 == 0 && columns.of.cols % 8 == 0; }

}  // namespace

void add_norm(Device& device, const AddNorm& op) {
  MILLRACE_CHECK(op.residual.dtype == device.dtype() && op.out.dtype != DType::f32);
  const bool has_delta = op.delta.data != nullptr;
  const LaunchShape shape =
      block_for_each_row<NormTile>(op.residual.rows, op.residual.cols, most_norm_threads(has_delta));
  const int resident = static_cast<int>(1024 / shape.block.x) * device.target().sm_count;
  launch(device, has_delta ? add_norm_kernel<true> : add_norm_kernel<false>, shape, op, resident);
}

void convert_rows(Device& device, Tensor in, Tensor out, int run, int pitch) {
  launch(device, convert_kernel, block_for_each_row<ConvertTile>(in.rows, in.cols), in, out, run, pitch);
}

void gather_rows(Device& device, Tensor in, const int32_t* indices, Tensor out) {
  MILLRACE_CHECK(in.dtype == out.dtype && in.row_bytes() % 16 == 0);
  launch(device, gather_kernel, {dim3(out.rows), dim3(256)}, in, indices, out, in.row_bytes());
}

void look_up_rows(Device& device, Tensor table, const Token* ids, float scale, Tensor out) {
  launch(device, look_up_kernel, block_for_each_row<NormTile>(out.rows, out.cols), table, ids, scale, out);
}

void resolve_tokens(Device& device, const Token* tokens, const Token* sampled, int count, Token* ids) {
  launch(device, resolve_kernel, {dim3(ceil_div(count, 256)), dim3(256)}, tokens, sampled, count, ids);
}

void copy_pages(Device& device, void* cache, int layers, int cache_pages, size_t page_bytes,
                std::span<const Backend::PageCopy> copies) {
  auto* uploaded = reinterpret_cast<Backend::PageCopy*>(device.scratch(copies.size_bytes()));
  device.upload(std::as_bytes(copies), uploaded);
  launch(device, copy_pages_kernel, {dim3(copies.size(), layers), dim3(512)}, static_cast<std::byte*>(cache),
         cache_pages, page_bytes, uploaded);
}

void gate(Device& device, const Gate& op) {
  const LaunchShape shape = block_for_each_row<ConvertTile>(op.out.rows, op.out.cols);
  MILLRACE_CHECK(is_in_octets(op.gate) && is_in_octets(op.up));
  launch(device, gate_kernel, shape, op);
}

void norm_columns(Device& device, const ColumnNorm& op) {
  MILLRACE_CHECK(is_in_octets(op.values));
  launch(device, norm_columns_kernel, block_for_each_row<NormTile>(op.values.of.rows, op.cols), op);
}

}  // namespace millrace::cuda
