// The multiply for Ampere and Ada: cp.async fills a ring of stages, ldmatrix and mma.sync drain it.
#include <algorithm>

#include "backend/cuda/device/launch.cuh"
#include "backend/cuda/device/staging.cuh"
#include "backend/cuda/gemm/epilogue.cuh"
#include "backend/cuda/gemm/mma_plan.h"

namespace millrace::cuda {
namespace {

// Row tiles that run side by side, so that the blocks in flight share their operands in L2.
constexpr int kMmaRowTilesTogether = 8;

struct MmaArgs {
  const std::byte* in;
  const std::byte* weights;
  const float* in_scales;      // Optional.
  const float* weight_scales;  // Optional.
  int rows;
  int weight_rows;
  int inputs;
  bool constant;
  Activation gate;
  MmaEpilogue epilogue;
  const ExpertTile* tiles;  // Optional. `weight_rows` is then one expert's.

  // Of the tile that holds `row`: the row of the matrix where its weights begin, and the end of its rows.
  __device__ int2 bounds(int row, int tile_rows) const {
    if (tiles == nullptr) return {0, rows};
    const ExpertTile tile = tiles[row / tile_rows];
    return {tile.expert * weight_rows, row / tile_rows * tile_rows + tile.rows};
  }
};

// The two E4M3 codes in the low half of `codes`, exactly.
template <typename T>
__device__ __forceinline__ uint32_t widen_fp8_pair(uint32_t codes) {
  if constexpr (std::is_same_v<T, F16>) {
    return fp8x2_to_f16x2(codes);
  } else {
    const uint32_t spread = __byte_perm(codes, 0, 0x1404);
    const uint32_t shifted = (spread & 0x80008000U) | ((spread >> 4) & 0x07F007F0U);
    uint32_t word;  // Times 2^120.
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(word) : "r"(shifted), "r"(0x7B807B80U), "r"(0x80008000U));
    return word;
  }
}

// One thread's part in copying tiles of [Rows, StepBytes]. Rows past the matrix's end keep whatever was there, which
// reaches only results that are never stored.
template <int Rows, int StepBytes, bool Pairs, int Threads>
class TileCopier {
 public:
  __device__ TileCopier(const std::byte* matrix, int rows, int row_bytes, int first_row) : row_bytes_(row_bytes) {
    const int row = threadIdx.x / kChunks;
    const int chunk = threadIdx.x % kChunks;
    from_ = matrix + static_cast<size_t>(first_row + row) * row_bytes + chunk * 16;
    rows_left_ = rows - first_row - row;
    bytes_left_ = row_bytes - chunk * 16;
  }

  __device__ __forceinline__ void copy(uint32_t tile, int step) const {
    const bool readable = step * StepBytes < bytes_left_;
    const std::byte* from = from_ + (readable ? step * StepBytes : bytes_left_ - row_bytes_);
#pragma unroll
    for (int row = 0; row < Rows; row += Threads / kChunks) {
      const uint32_t to = tile + swizzled_offset(StepBytes, Pairs, threadIdx.x / kChunks + row, threadIdx.x % kChunks);
      if (row < rows_left_) staging::copy16(to, from + static_cast<size_t>(row) * row_bytes_, readable);
    }
  }

 private:
  static constexpr unsigned kChunks = StepBytes / 16;
  const std::byte* from_;
  int row_bytes_;
  int rows_left_;
  int bytes_left_;
};

template <typename In, typename W, int TileIndex>
struct MmaKernel {
  static constexpr MmaTile kTile = mma_tile(TileIndex, std::is_same_v<In, E4M3>);
  static constexpr int kRows = kTile.rows;
  static constexpr int kCols = kTile.cols;
  static constexpr int kWarpRows = kTile.warp_rows;
  static constexpr int kWarpCols = kTile.warp_cols;
  static constexpr int kThreads = kTile.threads();
  static constexpr bool kWidens = sizeof(In) != sizeof(W);
  static constexpr int kWeightStep = kTile.step_bytes;
  static constexpr int kInStep = kWeightStep * (kWidens ? 2 : 1);
  static constexpr int kSlices = kInStep / 32;  // One mma deep.
  static constexpr int kInBytes = kRows * kInStep;
  static constexpr int kStageBytes = kInBytes + kCols * kWeightStep;
  static constexpr int kStages = std::min<int>(5, kPortableSharedBytes / kStageBytes);
  static constexpr int kDown = kWarpRows / 16;
  static constexpr int kAcross = kWarpCols / 16;
  static constexpr int kSlabPitch = kWarpCols + 8;  // Floats.
  static_assert(kStages >= 3 && kSlices % 2 == 0 && kThreads / 32 * 16 * kSlabPitch * 4 <= kStages * kStageBytes);

  using Sums = SumOf<In>[kDown][kAcross * 2][4];

  // A warp's operands for one slice. ldmatrix hands a lane four neighbouring FP8 weights, so when they are widened
  // the lane takes the same four inputs, instead of the usual two and two.
  struct Fragments {
    uint32_t in[kDown][4];
    uint32_t weights[kAcross][kWidens ? 2 : 4];

    __device__ __forceinline__ void load(uint32_t stage, int slice, unsigned warp_row, unsigned warp_col) {
      const unsigned lane = threadIdx.x % 32;
      const uint32_t in_at =
          stage + (kWidens
                       ? swizzled_offset(kInStep, true, warp_row + lane / 4, slice * 2 + lane % 4 / 2) + lane % 2 * 8
                       : swizzled_offset(kInStep, false, warp_row + lane % 16, slice * 2 + lane / 16));
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        if constexpr (kWidens) {
          staging::load8(in[i][0], in[i][2], in_at + i * 16 * kInStep);
          staging::load8(in[i][1], in[i][3], in_at + (i * 16 + 8) * kInStep);
        } else {
          staging::load_matrices(in[i], in_at + i * 16 * kInStep);
        }
      }
      const uint32_t weights_at = stage + kInBytes +
                                  (kWidens ? swizzled_offset(kWeightStep, false, warp_col + lane % 16, slice)
                                           : swizzled_offset(kWeightStep, false, warp_col + lane / 16 * 8 + lane % 8,
                                                             slice * 2 + lane / 8 % 2));
#pragma unroll
      for (int j = 0; j < kAcross; ++j) staging::load_matrices(weights[j], weights_at + j * 16 * kWeightStep);
    }

    __device__ __forceinline__ void multiply(Sums& sums) const {
#pragma unroll
      for (int j = 0; j < kAcross * 2; ++j) {
        uint32_t b0;
        uint32_t b1;
        if constexpr (kWidens) {
          b0 = widen_fp8_pair<In>(weights[j / 2][j % 2]);
          b1 = widen_fp8_pair<In>(weights[j / 2][j % 2] >> 16);
        } else {
          b0 = weights[j / 2][j % 2 * 2];
          b1 = weights[j / 2][j % 2 * 2 + 1];
        }
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          if constexpr (sizeof(In) == 1) {
            mma_16x8x32(sums[i][j], in[i], b0, b1);
          } else {
            mma_16x8x16<In>(sums[i][j], in[i], b0, b1);
          }
        }
      }
    }
  };

  static __device__ __forceinline__ void load_scaled(const MmaArgs& args, const float* sums, int row, int col,
                                                     int first_weight, float (&values)[8]) {
    load_eight(sums, values);
    if constexpr (sizeof(W) == 1) {
      const float row_scale = sizeof(In) == 1 ? args.in_scales[row] : 1.0F;
#pragma unroll
      for (int i = 0; i < 8; ++i)
        values[i] *= row_scale * args.weight_scales[first_weight + min(col + i, args.weight_rows - 1)];
    }
  }

  // Stores a warp's 16 rows, which lie in `slab`.
  static __device__ __forceinline__ void store_slab(const MmaArgs& args, const float* slab, int first_row,
                                                    int first_col) {
    const bool is_gated = args.gate != Activation::none;
    const auto [first_weight, end_row] = args.bounds(first_row, kRows);
    const unsigned width = is_gated ? 2 * kGateInterleave : 8;
#pragma unroll 1
    for (unsigned at = threadIdx.x % 32 * width; at < 16 * kWarpCols; at += 32 * width) {
      const int row = first_row + at / kWarpCols;
      const int col = first_col + at % kWarpCols;
      if (row >= end_row) break;
      const float* sums = slab + at / kWarpCols * kSlabPitch + at % kWarpCols;
      float values[8];
      load_scaled(args, sums, row, col, first_weight, values);
      if (is_gated) {
        float up[8];
        load_scaled(args, sums + 8, row, col + 8, first_weight, up);
#pragma unroll
        for (int i = 0; i < 8; ++i) values[i] = gated(args.gate, values[i], up[i]);
      }
      args.epilogue.store(row, is_gated ? col / 2 : col, values);
    }
  }

  static __device__ __forceinline__ void finish(const MmaArgs& args, const Sums& sums, float* shared, int first_row,
                                                int first_col) {
    const unsigned lane = threadIdx.x % 32;
    float* slab = shared + threadIdx.x / 32 * 16 * kSlabPitch;
    float* own = slab + lane / 4 * kSlabPitch + lane % 4 * 2;
#pragma unroll 1
    for (int down = 0; down < kDown; ++down) {
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        if (i != down) continue;  // Keeps the sums in registers, and one copy of store_slab.
#pragma unroll
        for (int j = 0; j < kAcross * 2; ++j) {
          const auto sum = [&](int at) { return static_cast<float>(sums[i][j][at]); };
          *reinterpret_cast<float2*>(own + j * 8) = {sum(0), sum(1)};
          *reinterpret_cast<float2*>(own + j * 8 + 8 * kSlabPitch) = {sum(2), sum(3)};
        }
      }
      __syncwarp();
      store_slab(args, slab, first_row + down * 16, first_col);
      __syncwarp();
    }
  }

  static __device__ __forceinline__ void run(const MmaArgs& args, float* shared) {
    const int col_tiles = ceil_div(args.weight_rows, kCols);
    const int band = blockIdx.x / (kMmaRowTilesTogether * col_tiles) * kMmaRowTilesTogether;
    const int in_band = blockIdx.x - band * col_tiles;
    const int band_tiles = min(ceil_div(args.rows, kRows) - band, kMmaRowTilesTogether + 0);
    const int first_row = (band + in_band % band_tiles) * kRows;
    const int first_col = in_band / band_tiles * kCols;
    const unsigned warp_row = threadIdx.x / 32 % (kRows / kWarpRows) * kWarpRows;
    const unsigned warp_col = threadIdx.x / 32 / (kRows / kWarpRows) * kWarpCols;

    if (!args.constant || args.tiles != nullptr) wait_for_previous_kernel();
    const auto [first_weight, end_row] = args.bounds(first_row, kRows);
    if (end_row <= first_row) return;
    const TileCopier<kRows, kInStep, kWidens, kThreads> in(args.in, end_row, args.inputs * sizeof(In), first_row);
    const TileCopier<kCols, kWeightStep, false, kThreads> weights(args.weights + sizeof(W) * first_weight * args.inputs,
                                                                  args.weight_rows, args.inputs * sizeof(W), first_col);
    const int steps = ceil_div<int>(args.inputs * sizeof(W), kWeightStep);
    const uint32_t ring = staging::address(shared);

#pragma unroll 1
    for (int step = 0; step < kStages; ++step) weights.copy(ring + step * kStageBytes + kInBytes, step);
    wait_for_previous_kernel();
    start_next_kernel();
#pragma unroll 1
    for (int step = 0; step < kStages; ++step) {
      in.copy(ring + step * kStageBytes, step);
      staging::commit();
    }
    staging::wait<kStages - 1>();
    __syncthreads();

    Sums sums = {};
    Fragments fragments[2];
    uint32_t stage = ring;
    fragments[0].load(stage, 0, warp_row, warp_col);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
#pragma unroll
      for (int slice = 0; slice + 1 < kSlices; ++slice) {
        fragments[(slice + 1) % 2].load(stage, slice + 1, warp_row, warp_col);
        fragments[slice % 2].multiply(sums);
      }
      // Past this barrier the next stage is full, and this one has been read. Steps past the end copy zeros.
      staging::wait<kStages - 2>();
      __syncthreads();
      const uint32_t drained = stage;
      stage = stage == ring + (kStages - 1) * kStageBytes ? ring : stage + kStageBytes;
      fragments[0].load(stage, 0, warp_row, warp_col);
      weights.copy(drained + kInBytes, step + kStages);
      in.copy(drained, step + kStages);
      staging::commit();
      fragments[1].multiply(sums);
    }
    staging::wait<0>();
    __syncthreads();
    finish(args, sums, shared, first_row + warp_row, first_col + warp_col);
  }
};

template <typename Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, 1) multiply_mma_kernel(const __grid_constant__ MmaArgs args) {
  extern __shared__ __align__(128) float mma_stages[];
  Kernel::run(args, mma_stages);
}

template <typename In, typename W, int TileIndex = 0>
void launch_mma(Device& device, int tile, const MmaArgs& args) {
  if constexpr (TileIndex < kMmaTiles) {
    if (tile != TileIndex) return launch_mma<In, W, TileIndex + 1>(device, tile, args);
    using Kernel = MmaKernel<In, W, TileIndex>;
    const int blocks = ceil_div(args.rows, Kernel::kRows) * ceil_div(args.weight_rows, Kernel::kCols);
    launch(device, multiply_mma_kernel<Kernel>,
           {dim3(blocks), dim3(Kernel::kThreads), size_t{Kernel::kStages} * Kernel::kStageBytes}, args);
  }
}

}  // namespace

void multiply_mma(Device& device, const Matrix& matrix, const Multiply& op) {
  const Tensor& weights = matrix.values;
  MILLRACE_CHECK(op.in.cols == weights.cols && weights.row_bytes() % 16 == 0);
  const int outputs = matrix.gate == Activation::none ? weights.rows : weights.rows / 2;
  const MmaArgs args{.in = static_cast<const std::byte*>(op.in.data),
                     .weights = static_cast<const std::byte*>(weights.data),
                     .in_scales = op.in.scales,
                     .weight_scales = weights.scales,
                     .rows = op.in.rows,
                     .weight_rows = op.weight_rows(matrix),
                     .inputs = weights.cols,
                     .constant = matrix.constant,
                     .gate = matrix.gate,
                     .epilogue = make_epilogue(op, std::min(outputs, op.out.cols)),
                     .tiles = op.tiles};
  const int tile = op.tiles != nullptr
                       ? mma_tile_of_rows(op.tile_rows)
                       : choose_mma_tile(device.target(), args.rows, args.weight_rows, op.in.dtype == DType::fp8);
  if (op.in.dtype == DType::fp8) {
    MILLRACE_CHECK(weights.dtype == DType::fp8 && device.target().kernels != Kernels::sm80);
    launch_mma<E4M3, E4M3>(device, tile, args);
    return;
  }
  MILLRACE_CHECK(weights.dtype == DType::fp8 || weights.dtype == op.in.dtype);
  if (op.in.dtype == DType::int8) return launch_mma<int8_t, int8_t>(device, tile, args);
  with_half_type(op.in.dtype, [&]<typename T>(T) {
    weights.dtype == DType::fp8 ? launch_mma<T, E4M3>(device, tile, args) : launch_mma<T, T>(device, tile, args);
  });
}

}  // namespace millrace::cuda
