// An encoder's plan on the device, and its ops that work on each row by itself.
#include "backend/cuda/device/launch.cuh"
#include "backend/cuda/device_weight.h"
#include "backend/cuda/encoder/encoder_ops.h"
#include "backend/cuda/rows/row_tile.cuh"

namespace millrace::cuda {
namespace {

using EncoderRowTile = RowTile<2>;
constexpr int kActivateThreads = 256;

__global__ void __launch_bounds__(1024) add_places_kernel(EncoderInput op, const EncoderRow* rows) {
  start_next_kernel();
  wait_for_previous_kernel();
  const int row = static_cast<int>(blockIdx.x);
  EncoderRowTile values, term;
  values.load_halves(op.out, row);
  const auto add = [&](const float* table, int index) {
    if (table == nullptr) return;
    term.load_floats(table + static_cast<size_t>(index) * op.out.cols, op.out.cols);
#pragma unroll
    for (int i = 0; i < 2; ++i) values.part[i].add(term.part[i]);
  };
  add(op.types, rows[row].type);
  add(op.positions, rows[row].place);
  values.store(op.out, row);
}

__global__ void __launch_bounds__(1024) layer_norm_kernel(LayerNorm op) {
  start_next_kernel();
  wait_for_previous_kernel();
  const int row = static_cast<int>(blockIdx.x);
  const int cols = op.in.cols;
  EncoderRowTile values, terms;
  values.load_halves(op.in, row);
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 16; ++i) sum += values.part[i / 8].at[i % 8];
  const float mean = block_reduce(sum, 0.0F, Sum{}) / static_cast<float>(cols);
#pragma unroll
  for (int i = 0; i < 16; ++i) values.part[i / 8].at[i % 8] -= EncoderRowTile::column(i / 8) < cols ? mean : 0;
  terms.load_floats(op.weight, cols);
  values.rms_norm(terms, cols, op.epsilon);
  if (op.bias != nullptr) {
    terms.load_floats(op.bias, cols);
#pragma unroll
    for (int i = 0; i < 2; ++i) values.part[i].add(terms.part[i]);
  }
  values.store(op.out, row);
}

__global__ void activate_kernel(Tensor in, Curve curve, Tensor out) {
  start_next_kernel();
  wait_for_previous_kernel();
  const int octets = out.cols / 8;
  const int index = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (index >= out.rows * octets) return;
  const uint4* from =
      static_cast<const uint4*>(in.data) + static_cast<size_t>(index / octets) * (in.cols / 8) + index % octets;
  Octet values = Octet::unpack(in.dtype, *from);
#pragma unroll
  for (float& x : values.at) x = curve == Curve::gelu ? 0.5F * x * (1 + erff(x * 0.70710678F)) : max_or_nan(x, 0);
  if (in.cols > out.cols) values = values * Octet::unpack(in.dtype, from[octets]);
  static_cast<uint4*>(out.data)[index] = values.pack(out.dtype);
}

// A thread turns one pair of elements in every query and key head of its row.
template <typename T>
__global__ void turn_kernel(EncoderAttention op, const EncoderRow* rows) {
  start_next_kernel();
  wait_for_previous_kernel();
  float sine, cosine;
  sincosf(static_cast<float>(rows[blockIdx.x].place) * op.rope_frequencies[threadIdx.x], &sine, &cosine);
  T* row = static_cast<T*>(op.qkv.data) + static_cast<size_t>(blockIdx.x) * op.qkv.cols + threadIdx.x;
  for (int head = static_cast<int>(threadIdx.y); head < 2 * op.heads; head += static_cast<int>(blockDim.y)) {
    T* low = row + head * op.head_dim;
    const float x = *low, y = low[blockDim.x];
    *low = x * cosine - y * sine;
    low[blockDim.x] = y * cosine + x * sine;
  }
}

class DeviceEncoderBatch final : public EncoderBatch {
 public:
  DeviceEncoderBatch(Device& device, const BatchLimits& limits)
      : device_(device),
        tokens_(device.allocate(sizeof(Token) * limits.tokens)),
        rows_(device.allocate(sizeof(EncoderRow) * limits.tokens)),
        tiles_(device.allocate(sizeof(EncoderTile) * (limits.sequences + limits.tokens / kEncoderTileQueries))) {}

  void load(const EncoderLayout& layout) override {
    plan_.load(layout, kEncoderTileQueries);
    device_.upload(std::as_bytes(std::span(plan_.tokens)), tokens_.get());
    device_.upload(std::as_bytes(std::span(plan_.rows)), rows_.get());
    device_.upload(std::as_bytes(std::span(plan_.tiles)), tiles_.get());
  }

  void embed(const EncoderInput& op) override {
    static_cast<const DeviceWeight*>(op.table)->look_up(device_, reinterpret_cast<const Token*>(tokens_.get()), 1,
                                                        op.out);
    if (op.positions != nullptr || op.types != nullptr) launch(device_, add_places_kernel, by_row(op.out), op, rows());
  }

  void layer_norm(const LayerNorm& op) override { launch(device_, layer_norm_kernel, by_row(op.in), op); }

  void activate(Tensor in, Curve curve, Tensor out) override {
    MILLRACE_CHECK(out.cols % 8 == 0);
    launch(device_, activate_kernel,
           {dim3(ceil_div(out.rows * (out.cols / 8), kActivateThreads)), dim3(kActivateThreads)}, in, curve, out);
  }

  void attention(const EncoderAttention& op) override {
    if (op.rope_frequencies != nullptr) {
      with_half_type(op.qkv.dtype, [&]<typename T>(T) {
        launch(device_, turn_kernel<T>, {dim3(op.qkv.rows), dim3(op.head_dim / 2, 4)}, op, rows());
      });
    }
    attend_both_ways(device_, op, reinterpret_cast<const EncoderTile*>(tiles_.get()),
                     static_cast<int>(plan_.tiles.size()));
  }

 private:
  static LaunchShape by_row(const Tensor& tensor) {
    return {dim3(tensor.rows), dim3(EncoderRowTile::threads(tensor.cols))};
  }
  const EncoderRow* rows() const { return reinterpret_cast<const EncoderRow*>(rows_.get()); }

  Device& device_;
  EncoderPlan plan_;
  Buffer tokens_;
  Buffer rows_;
  Buffer tiles_;
};

}  // namespace

std::unique_ptr<EncoderBatch> make_device_encoder_batch(Device& device, const BatchLimits& limits) {
  return std::make_unique<DeviceEncoderBatch>(device, limits);
}

}  // namespace millrace::cuda
