// Adapters in two launches: shrink to the rank, expand to the outputs. A block takes 16 rows and one of the adapters
// that occur among them. It multiplies all 16 on the tensor cores and keeps the rows that use its adapter.
#include <algorithm>

#include "backend/cuda/device/launch.cuh"
#include "backend/cuda/gemm/epilogue.cuh"
#include "backend/cuda/lora/lora.h"
#include "backend/cuda/lora/lora_plan.h"

namespace millrace::cuda {
namespace {

constexpr int kLoraRows = 16;
constexpr int kLoraWarps = 8;
constexpr int kLoraWarpCols = 32;

template <typename T>
struct LoraArgs {
  const LoraAdapter* adapters;
  const LoraTarget* targets;
  const T* values;
  const int32_t* row_adapters;
  int adapter_count;
  int rows;
  int inputs;
  int max_rank;
  const T* in;
  T* shrunk;  // [rows, max_rank]
  MmaEpilogue epilogue;
};

struct LoraWork {
  LoraAdapter adapter;
  uint32_t rows = 0;  // Bit i: row i of the block's 16 uses the adapter.
};

// Blocks with blockIdx.z == n take the n-th distinct adapter of their rows.
template <typename T>
__device__ LoraWork find_lora_work(const LoraArgs<T>& args) {
  const int lane = threadIdx.x % 32;
  const int row = blockIdx.y * kLoraRows + lane;
  const int id = lane < kLoraRows && row < args.rows ? args.row_adapters[row] : -1;
  const uint32_t same = __match_any_sync(kAllLanes, id);
  uint32_t firsts = __ballot_sync(kAllLanes, id >= 0 && id < args.adapter_count && __ffs(same) == lane + 1);
  for (unsigned skipped = 0; skipped < blockIdx.z; ++skipped) firsts &= firsts - 1;
  if (firsts == 0) return {};
  const int first = __ffs(firsts) - 1;
  return {args.adapters[__shfl_sync(kAllLanes, id, first)], __shfl_sync(kAllLanes, same, first)};
}

// In both kernels a lane feeds mma with neighbouring values: any order of the sum will do if both operands share it.
template <typename Vector, typename T>
__device__ __forceinline__ Vector load_if(bool wanted, const T* from) {
  return wanted ? *reinterpret_cast<const Vector*>(from) : Vector{};
}

// Grid: [ranks / 16, rows / 16, adapters]. The warps split the inputs.
template <typename T>
__global__ void __launch_bounds__(kLoraWarps * 32) lora_shrink_kernel(LoraArgs<T> args) {
  __shared__ float partial[kLoraWarps][kLoraRows][kLoraRankStep];
  const LoraWork work = find_lora_work(args);
  wait_for_previous_kernel();
  start_next_kernel();
  const int first_rank = blockIdx.x * kLoraRankStep;
  if (first_rank >= work.adapter.rank) return;

  const int warp = threadIdx.x / 32;
  const int group = threadIdx.x % 32 / 4;
  const int quad = threadIdx.x % 4;
  const size_t first_row = blockIdx.y * kLoraRows;
  const size_t pitch = args.inputs;
  const T* in = args.in + (first_row + group) * pitch + quad * 8;
  const T* a = args.values + work.adapter.a_at + (first_rank + group) * pitch + quad * 8;
  float sums[2][4] = {};
#pragma unroll 4
  for (int k = warp * 32; k < args.inputs; k += kLoraWarps * 32) {
    const auto upper = load_if<uint4>((work.rows >> group) & 1, in + k);
    const auto lower = load_if<uint4>((work.rows >> (group + 8)) & 1, in + 8 * pitch + k);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto ranks = load_if<uint4>(true, a + half * 8 * pitch + k);
      mma_16x8x16<T>(sums[half], {upper.x, lower.x, upper.y, lower.y}, ranks.x, ranks.y);
      mma_16x8x16<T>(sums[half], {upper.z, lower.z, upper.w, lower.w}, ranks.z, ranks.w);
    }
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) partial[warp][group + i / 2 % 2 * 8][i / 4 * 8 + quad * 2 + i % 2] = sums[i / 4][i % 4];
  __syncthreads();

  static_assert(kLoraWarps * 32 == kLoraRows * kLoraRankStep);
  const int row = threadIdx.x / kLoraRankStep;
  const int rank = threadIdx.x % kLoraRankStep;
  float sum = 0;
  for (const auto& part : partial) sum += part[row][rank];
  if ((work.rows >> row) & 1) args.shrunk[(first_row + row) * args.max_rank + first_rank + rank] = static_cast<T>(sum);
}

// Grid: [outputs / 256, rows / 16, adapters]. Column n of a warp's mma j is its output n / 2 * 8 + j * 2 + n % 2,
// which leaves each lane with eight neighbours.
template <typename T>
__global__ void __launch_bounds__(kLoraWarps * 32) lora_expand_kernel(LoraArgs<T> args) {
  const LoraWork work = find_lora_work(args);
  wait_for_previous_kernel();
  start_next_kernel();

  const int group = threadIdx.x % 32 / 4;
  const int quad = threadIdx.x % 4;
  const int row = blockIdx.y * kLoraRows + group;
  const int first_col = (blockIdx.x * kLoraWarps + threadIdx.x / 32) * kLoraWarpCols;
  const bool uses[2] = {((work.rows >> group) & 1) != 0, ((work.rows >> (group + 8)) & 1) != 0};
  float sums[4][4] = {};
  bool touched = false;
  for (int i = 0; i < work.adapter.targets; ++i) {
    const LoraTarget target = args.targets[work.adapter.first_target + i];
    const int first_output = first_col - target.first_output;
    if (first_output <= -kLoraWarpCols || first_output >= target.outputs) continue;
    touched = true;
    const T* shrunk = args.shrunk + static_cast<size_t>(row) * args.max_rank + target.first_rank + quad * 4;
    const T* b = args.values + target.b_at + quad * 4;
    for (int k = 0; k < target.rank; k += kLoraRankStep) {
      const auto upper = load_if<uint2>(uses[0], shrunk + k);
      const auto lower = load_if<uint2>(uses[1], shrunk + 8 * args.max_rank + k);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int output = first_output + group / 2 * 8 + j * 2 + group % 2;
        const auto ranks = load_if<uint2>(output >= 0 && output < target.outputs, b + output * target.rank + k);
        mma_16x8x16<T>(sums[j], {upper.x, lower.x, upper.y, lower.y}, ranks.x, ranks.y);
      }
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float values[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = sums[i / 2][half * 2 + i % 2];
    if (touched && uses[half]) args.epilogue.store(row + half * 8, first_col + quad * 8, values);
  }
}

class TiledLora final : public DeviceLora {
 public:
  TiledLora(Device& device, const LoraPlan& plan)
      : adapter_count_(static_cast<int>(plan.adapters.size())), inputs_(plan.inputs), max_rank_(plan.max_rank) {
    if (plan.targets.empty()) return;
    if (inputs_ % 32 != 0) fail("on a GPU, an adapter's inputs must be a multiple of 32, not {}", inputs_);
    std::vector<uint16_t> values(plan.values.size());
    from_floats(plan.values, device.dtype(), values.data());
    values_ = to_device(device, values);
    adapters_ = to_device(device, plan.adapters);
    targets_ = to_device(device, plan.targets);
  }

  void add(Device& device, const int32_t* row_adapters, Tensor in, Tensor out) const override {
    if (max_rank_ == 0 || in.rows == 0) return;
    MILLRACE_CHECK(in.cols == inputs_ && in.dtype == device.dtype());
    with_half_type(in.dtype, [&]<typename T>(T) {
      const LoraArgs<T> args{
          .adapters = reinterpret_cast<const LoraAdapter*>(adapters_.get()),
          .targets = reinterpret_cast<const LoraTarget*>(targets_.get()),
          .values = reinterpret_cast<const T*>(values_.get()),
          .row_adapters = row_adapters,
          .adapter_count = adapter_count_,
          .rows = in.rows,
          .inputs = inputs_,
          .max_rank = max_rank_,
          .in = static_cast<const T*>(in.data),
          .shrunk = reinterpret_cast<T*>(device.scratch(scratch_bytes(in.rows))),
          .epilogue = {.out = out.data, .dtype = out.dtype, .cols = out.cols, .stride = out.cols, .accumulate = true}};
      const auto shape = [&](int across) {
        return LaunchShape{dim3(across, ceil_div(in.rows, kLoraRows), std::min({adapter_count_, kLoraRows, in.rows})),
                           dim3(kLoraWarps * 32)};
      };
      launch(device, lora_shrink_kernel<T>, shape(max_rank_ / kLoraRankStep), args);
      launch(device, lora_expand_kernel<T>, shape(ceil_div(out.cols, kLoraWarps * kLoraWarpCols)), args);
    });
  }

  size_t scratch_bytes(int rows) const override { return sizeof(uint16_t) * rows * max_rank_; }

 private:
  template <typename T>
  static Buffer to_device(Device& device, const std::vector<T>& values) {
    Buffer buffer = device.allocate(values.size() * sizeof(T));
    device.upload(std::as_bytes(std::span(values)), buffer.get());
    return buffer;
  }

  int adapter_count_;
  int inputs_;
  int max_rank_;
  Buffer adapters_;
  Buffer targets_;
  Buffer values_;
};

}  // namespace

std::unique_ptr<DeviceLora> pack_lora(Device& device, std::span<const LoraMatrix> matrices) {
  return std::make_unique<TiledLora>(device, plan_lora(matrices));
}

}  // namespace millrace::cuda
