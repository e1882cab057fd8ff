// The multiply for many rows. In each block one thread feeds a ring of shared memory through TMA, and two warpgroups
// multiply 64 rows each. The two blocks of a cluster load half of the operand that they share, for both: without
// that, L2 cannot keep up with the tensor cores.
#include "backend/cuda/device/hopper.cuh"
#include "backend/cuda/device/launch.cuh"
#include "backend/cuda/device/tensor_map.h"
#include "backend/cuda/device/wgmma.cuh"
#include "backend/cuda/gemm/fp8_runs.cuh"
#include "backend/cuda/gemm/gemm_sm90.h"

namespace millrace::cuda {
namespace {

constexpr int kConsumerWarps = 8;
constexpr int kBoxCols = 64;  // A warp stores 16 rows of this many results at a time, from two buffers in turn.
constexpr int kBoxBytes = 16 * 128;

struct TiledParams {
  CUtensorMap in;       // Boxes of half a tile.
  CUtensorMap weights;  // Likewise.
  CUtensorMap boxes;    // `op.out`, unless that is FP32.
  TiledPlan plan;
  int steps;
  Matrix matrix;
  Multiply op;
};

template <int Cols>
struct TiledLayout {
  static constexpr int kInBytes = kTileRows * kStepBytes;
  static constexpr int kStageBytes = kInBytes + Cols * kStepBytes;
  static constexpr int kStages = 192 * 1024 / kStageBytes;
  static constexpr int kBoxes = kStages * kStageBytes;
  static constexpr int kBarriers = kBoxes + kConsumerWarps * 2 * kBoxBytes;
  static constexpr int kBytes = kBarriers + kStages * Ring::kBarrierBytes;
};

#if MILLRACE_HOPPER

// A half that lies wholly past the operand's `rows` loads its first rows instead, since TMA is slow to fill in zeros.
// Nothing that is computed from it is stored.
template <int Rows>
__device__ void load_operand(uint32_t to, const CUtensorMap& map, int rows, int k, int first, bool shared,
                             Barrier done) {
  constexpr int kHalf = Rows / 2;
  const auto first_row = [&](int half) { return first + half * kHalf < rows ? first + half * kHalf : 0; };
  if (shared) {
    const int rank = static_cast<int>(blockIdx.x % 2);
    tma_load_to_pair(to + rank * kHalf * kStepBytes, map, k, first_row(rank), done);
  } else {
    tma_load(to, map, k, first_row(0), done);
    tma_load(to + kHalf * kStepBytes, map, k, first_row(1), done);
  }
}

// A tile, with the row of the matrix where its weights begin, and the end of the rows that have results.
struct PlacedTile : TiledPlan::Tile {
  int first_weight;
  int end_row;
};

template <bool ByExpert>
__device__ __forceinline__ PlacedTile place_tile(const TiledParams& params, int pair) {
  const int rank = static_cast<int>(blockIdx.x % 2);
  if constexpr (!ByExpert) return {params.plan.tile(pair, rank), 0, params.op.out.rows};
  const TiledPlan::Tile tile = params.plan.expert_tile(pair, rank);
  const ExpertTile own = params.op.tiles[tile.row];
  return {tile, own.expert * params.op.weight_rows(params.matrix), own.rows > 0 ? tile.row * kTileRows + own.rows : 0};
}

template <typename In, int Cols, bool ByExpert>
__device__ void produce(const TiledParams& params, uint32_t shared, Ring ring) {
  using Layout = TiledLayout<Cols>;
  for (int pair = blockIdx.x / 2; pair < params.plan.pairs(); pair += gridDim.x / 2) {
    const PlacedTile tile = place_tile<ByExpert>(params, pair);
    if (ByExpert && tile.end_row == 0) break;
    for (int step = 0; step < params.steps; ++step, ring.advance()) {
      const uint32_t stage = shared + ring.stage() * Layout::kStageBytes;
      const int k = step * (kStepBytes / static_cast<int>(sizeof(In)));
      ring.wait_until_empty();
      ring.full().arrive_expecting(Layout::kStageBytes);
      load_operand<Cols>(stage + Layout::kInBytes, params.weights, params.matrix.values.rows, k,
                         tile.first_weight + tile.col * Cols, tile.shares_weights, ring.full());
      load_operand<kTileRows>(stage, params.in, params.op.in.rows, k, tile.row * kTileRows, !tile.shares_weights,
                              ring.full());
    }
  }
  // The other block's warps arrive on this block's barriers, which must outlive that.
  for (int stage = 0; stage < Layout::kStages; ++stage, ring.advance()) ring.wait_until_empty();
}

template <typename In, int Cols>
__device__ __forceinline__ void multiply_tile(SumOf<In> (&sums)[Cols / 2], int steps, uint32_t shared, int group,
                                              Ring& ring) {
  using Layout = TiledLayout<Cols>;
  const unsigned lane = threadIdx.x % 32;
  Barrier previous{};
  for (int step = 0; step < steps; ++step, ring.advance()) {
    const uint32_t stage = shared + ring.stage() * Layout::kStageBytes;
    const uint64_t in = operand_descriptor(stage + group * 64 * kStepBytes);
    const uint64_t weights = operand_descriptor(stage + Layout::kInBytes);
    ring.wait_until_full();
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < 4; ++k) wgmma<In>(sums, in + 2 * k, weights + 2 * k, step > 0 || k > 0);
    wgmma_commit();
    wgmma_wait<1>();
    if (step > 0 && lane < 2) previous.arrive_at(lane);
    previous = ring.empty();
  }
  wgmma_wait<0>();
  if (lane < 2) previous.arrive_at(lane);
  pin_registers(sums);
}

// For a warpgroup with no rows. The card runs at its power limit, so what it does not multiply speeds up the rest.
__device__ __forceinline__ void pass_tile(int steps, Ring& ring) {
  for (int step = 0; step < steps; ++step, ring.advance()) {
    ring.wait_until_full();
    __syncwarp();
    if (threadIdx.x % 32 < 2) ring.empty().arrive_at(threadIdx.x % 32);
  }
}

// An 8-bit model rounds this result coarsely next, so the hardware's tanh is exact enough, and it halves the work
// of the special function units, which bound this epilogue.
__device__ __forceinline__ float gated_roughly(Activation activation, float gate, float up) {
  const float slope = activation == Activation::silu ? 0.5F : fmaf(0.0356774081F * gate, gate, 0.7978845608F);
  float tanh;
  asm("tanh.approx.f32 %0, %1;" : "=f"(tanh) : "f"(slope * gate));
  const float half = 0.5F * gate * up;
  return fmaf(half, tanh, half);
}

// A warp's 16 rows of a tile, on their way out.
template <typename In, typename Out, int Cols>
class Epilogue {
  static constexpr bool kScaled = sizeof(In) == 1;

 public:
  // Starts loading the scales, which arrive while the tile is multiplied.
  __device__ Epilogue(const TiledParams& params, int first_row, int first_col, int first_weight)
      : params_(params), first_row_(first_row), first_col_(first_col) {
    if constexpr (kScaled) {
      const auto* scales = reinterpret_cast<const float2*>(params.matrix.values.scales + first_weight + own_col());
#pragma unroll
      for (int j = 0; j < Cols / 8; ++j) col_scales_[j] = scales[4 * j];
#pragma unroll
      for (int r = 0; r < 2; ++r) row_scales_[r] = params.op.in.scales[min(own_row(r), params.op.in.rows - 1)];
    }
  }

  __device__ __forceinline__ void finish(const int (&exact)[Cols / 2], uint32_t buffers, int& turn) const {
    float sums[Cols / 2];
#pragma unroll
    for (int i = 0; i < Cols / 2; ++i) sums[i] = static_cast<float>(exact[i]);
    finish(sums, buffers, turn);
  }

  __device__ __forceinline__ void finish(float (&sums)[Cols / 2], uint32_t buffers, int& turn) const {
    if constexpr (kScaled) {
#pragma unroll
      for (int i = 0; i < Cols / 2; ++i) {
        sums[i] = sums[i] * (i % 2 == 0 ? col_scales_[i / 4].x : col_scales_[i / 4].y) * row_scales_[i / 2 % 2];
      }
    }
    if (params_.op.out.dtype == DType::f32) {
      store_floats(sums);
    } else if (params_.matrix.gate == Activation::silu) {
      store_gated<Activation::silu>(sums, buffers, turn);
    } else if (params_.matrix.gate == Activation::gelu_tanh) {
      store_gated<Activation::gelu_tanh>(sums, buffers, turn);
    } else {
      if (params_.op.bias != nullptr) add_bias(sums);
      store_boxes<Cols>(first_col_, buffers, turn, [&](int i) { return sums[i]; });
    }
  }

 private:
  __device__ int own_row(int r) const { return first_row_ + static_cast<int>(threadIdx.x % 32 / 4) + 8 * r; }
  __device__ int own_col() const { return first_col_ + 2 * static_cast<int>(threadIdx.x % 4); }

  __device__ __forceinline__ void add_bias(float (&sums)[Cols / 2]) const {
#pragma unroll
    for (int i = 0; i < Cols / 2; ++i) {
      sums[i] = __fadd_rn(sums[i], params_.op.bias[min(own_col() + i / 4 * 8 + i % 2, params_.op.out.cols - 1)]);
    }
  }

  __device__ __forceinline__ void store_floats(const float (&sums)[Cols / 2]) const {
    const Multiply& op = params_.op;
    const int cols = op.out.cols - own_col();
    const bool whole =
        first_col_ + Cols <= op.out.cols && op.out_stride % 2 == 0 && reinterpret_cast<uintptr_t>(op.out.data) % 8 == 0;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (own_row(r) >= op.out.rows) continue;
      float* to = static_cast<float*>(op.out.data) + static_cast<size_t>(own_row(r)) * op.out_stride + own_col();
      if (whole) {
#pragma unroll
        for (int j = 0; j < Cols / 8; ++j) {
          *reinterpret_cast<float2*>(to + 8 * j) = {sums[4 * j + 2 * r], sums[4 * j + 2 * r + 1]};
        }
      } else {
#pragma unroll
        for (int i = 0; i < Cols / 4; ++i) {
          if (i / 2 * 8 + i % 2 < cols) to[i / 2 * 8 + i % 2] = sums[i / 2 * 4 + 2 * r + i % 2];
        }
      }
    }
  }

  template <Activation Gate>
  __device__ __forceinline__ void store_gated(const float (&sums)[Cols / 2], uint32_t buffers, int& turn) const {
    const auto result = [&](int i) {
      const float gate = sums[i / 4 * 8 + i % 4], up = sums[i / 4 * 8 + i % 4 + 4];
      return kScaled ? gated_roughly(Gate, gate, up) : gated(Gate, gate, up);
    };
    if constexpr (std::is_same_v<In, E4M3> && Cols == 2 * kFp8RunCols) {
      if (params_.op.run_scales != nullptr) return store_run(buffers, turn, result);
    }
    store_boxes<Cols / 2>(first_col_ / 2, buffers, turn, result);
  }

  // The tile's results in fp8, which fill one box.
  template <typename Result>
  __device__ __forceinline__ void store_run(uint32_t buffers, int& turn, Result result) const {
    const Multiply& op = params_.op;
    const int lane = static_cast<int>(threadIdx.x % 32);
    float values[kFp8RunCols / 2], inverses[2] = {};
#pragma unroll
    for (int i = 0; i < kFp8RunCols / 2; ++i) {
      values[i] = result(i);
      inverses[i / 2 % 2] = max_or_nan(inverses[i / 2 % 2], fabsf(values[i]));
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float scale = run_scale(warp_reduce<4>(inverses[r], MaxOrNan{}));
      inverses[r] = __fdividef(1.0F, scale);
      if (lane % 4 == 0 && own_row(r) < op.out.rows && first_col_ / 2 < op.out.cols)
        op.run_scales[own_row(r) * params_.plan.col_tiles + first_col_ / Cols] = scale;
    }
    store_box(first_col_ / 2, buffers, turn, [&](uint32_t buffer) {
#pragma unroll
      for (int i = 0; i < kFp8RunCols / 2; i += 2) {
        const int r = i / 2 % 2;
        const uint16_t codes =
            __nv_cvt_float2_to_fp8x2({values[i] * inverses[r], values[i + 1] * inverses[r]}, __NV_SATFINITE, __NV_E4M3);
        const uint32_t to = swizzled(buffer, lane / 4 + 8 * r, i / 8) + i / 4 % 2 * 8 + lane % 4 * 2;
        asm volatile("st.shared.b16 [%0], %1;" ::"r"(to), "h"(codes) : "memory");
      }
    });
  }

  // `result(i)` gives `Width` columns of results in accumulator order.
  template <int Width, typename Result>
  __device__ __forceinline__ void store_boxes(int first_col, uint32_t buffers, int& turn, Result result) const {
#pragma unroll
    for (int box = 0; box < Width / kBoxCols; ++box) {
      uint32_t pairs[4][4];
#pragma unroll
      for (int i = 0; i < 16; ++i)
        pairs[i / 4][i % 4] = pack2<Out>(result(32 * box + 2 * i), result(32 * box + 2 * i + 1));
      store_box(first_col + box * kBoxCols, buffers, turn, [&](uint32_t buffer) {
#pragma unroll
        for (int i = 0; i < 4; ++i) store_fragment(buffer, 2 * i, pairs[i]);
      });
    }
  }

  template <typename Fill>
  __device__ __forceinline__ void store_box(int first_col, uint32_t buffers, int& turn, Fill fill) const {
    const bool leader = threadIdx.x % 32 == 0;
    const uint32_t buffer = buffers + (turn ^= 1) * kBoxBytes;
    if (leader) tma_wait_until_read<1>();
    __syncwarp();
    fill(buffer);
    fence_for_async();
    __syncwarp();
    if (leader) tma_store(params_.boxes, first_col, first_row_, buffer, params_.op.accumulate);
  }

  const TiledParams& params_;
  int first_row_;
  int first_col_;
  float2 col_scales_[kScaled ? Cols / 8 : 1];
  float row_scales_[2];
};

template <typename In, typename Out, int Cols, bool ByExpert>
__device__ void consume(const TiledParams& params, uint32_t shared, int warp, Ring ring) {
  const uint32_t buffers = shared + TiledLayout<Cols>::kBoxes + warp * 2 * kBoxBytes;
  int turn = 0;
  for (int pair = blockIdx.x / 2; pair < params.plan.pairs(); pair += gridDim.x / 2) {
    const PlacedTile tile = place_tile<ByExpert>(params, pair);
    if (ByExpert && tile.end_row == 0) break;
    if (tile.row * kTileRows + warp / 4 * 64 >= tile.end_row) {
      pass_tile(params.steps, ring);
      continue;
    }
    const Epilogue<In, Out, Cols> epilogue(params, tile.row * kTileRows + 16 * warp, tile.col * Cols,
                                           tile.first_weight);
    SumOf<In> sums[Cols / 2];
    if constexpr (std::is_same_v<In, int8_t>) {
#pragma unroll
      for (int& sum : sums) sum = 0;  // Or the compiler keeps the last tile's, beside the floats that they became.
    }
    multiply_tile<In, Cols>(sums, params.steps, shared, warp / 4, ring);
    if (tile.row * kTileRows + 16 * warp < tile.end_row) epilogue.finish(sums, buffers, turn);
  }
  if (threadIdx.x % 32 == 0) tma_wait_until_stored();
}

#endif

template <typename In, typename Out, int Cols, bool ByExpert>
__global__ void __launch_bounds__(384, 1) gemm_tiled_kernel(const __grid_constant__ TiledParams params) {
#if MILLRACE_HOPPER
  extern __shared__ __align__(1024) std::byte memory[];
  const uint32_t shared = shared_address(memory);
  const Ring ring(shared + TiledLayout<Cols>::kBarriers, TiledLayout<Cols>::kStages);
  if (threadIdx.x == 0) {
    prefetch_map(params.in);
    prefetch_map(params.weights);
    ring.init(2 * kConsumerWarps);
  }
  cluster_sync();
  start_next_kernel();
  wait_for_previous_kernel();
  const int warp = warp_index();
  if (warp >= kConsumerWarps) {
    give_up_registers<24>();
    if (threadIdx.x == 32 * kConsumerWarps) produce<In, Cols, ByExpert>(params, shared, ring);
  } else {
    take_registers<240>();
    consume<In, Out, Cols, ByExpert>(params, shared, warp, ring);
  }
#endif
}

template <int Cols, bool ByExpert = false>
void launch_tiled(Device& device, const TiledParams& params) {
  with_half_type(device.dtype(), [&]<typename T>(T) {
    launch(device,
           params.op.in.dtype == DType::fp8    ? gemm_tiled_kernel<E4M3, T, Cols, ByExpert>
           : params.op.in.dtype == DType::int8 ? gemm_tiled_kernel<int8_t, T, Cols, ByExpert>
                                               : gemm_tiled_kernel<T, T, Cols, ByExpert>,
           {dim3(params.plan.blocks), dim3(384), TiledLayout<Cols>::kBytes, 2}, params);
  });
}

}  // namespace

void multiply_sm90(Device& device, const TiledPlan& plan, const Matrix& matrix, const Multiply& op) {
  const TiledParams params = {
      .in = matrix_map(op.in, kTileRows / 2),
      .weights = matrix_map(matrix.values, plan.tile_cols / 2),
      .boxes = op.out.dtype == DType::f32 ? CUtensorMap{} : matrix_map(op.out, 16, op.out_stride),
      .plan = plan,
      .steps = ceil_div(static_cast<int>(op.in.row_bytes()), kStepBytes),
      .matrix = matrix,
      .op = op};
  if (op.tiles != nullptr)
    return plan.tile_cols == 256 ? launch_tiled<256, true>(device, params) : launch_tiled<128, true>(device, params);
  switch (plan.tile_cols) {
    case 256:
      return launch_tiled<256>(device, params);
    case 192:
      return launch_tiled<192>(device, params);
    case 128:
      return launch_tiled<128>(device, params);
    default:
      return launch_tiled<64>(device, params);
  }
}

}  // namespace millrace::cuda
