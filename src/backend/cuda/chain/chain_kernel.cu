// One row through several multiplies in one launch, with a block on each SM. Between two multiplies the blocks wait
// for each other, but one thread of each goes on filling a ring with the weights that come next, so memory stays busy.
// A block multiplies whole strips of 32 rows: its warps split the sum, and add it up in a fixed order.
#include <algorithm>

#include "backend/cuda/chain/chain_inputs.cuh"
#include "backend/cuda/chain/chain_kernel.h"
#include "backend/cuda/device/hopper.cuh"
#include "backend/cuda/device/launch.cuh"
#include "backend/cuda/device/tensor_map.h"

namespace millrace::cuda {
namespace {

// A stage of a row-major matrix is boxes of a strip by 128 bytes, each for two warps. One of tiles has a tile for each
// warp, and then their blocks.
constexpr int kBoxBytes = kStripRows * 128;
constexpr int kStageBoxes = kChainWarps / 2;
constexpr int kTileBlockBytes = kStripRows * sizeof(uint32_t);

struct ChainStep {
  CUtensorMap boxes;
  Link link;
  ChainedWeight weight;
  int units;
};

struct ChainParams {
  ChainStep steps[kMostLinks];
  int link_count;
  ChainPlan plan;
  uint32_t* barrier;
};

#if MILLRACE_HOPPER

// The rows of a matrix, or of one of its parts, from 32 * index on.
struct Strip {
  int part = 0;
  int index = 0;
};

// A block's strips of one link. Of gated tiles, a unit is a strip of the gate and the same one of its partner.
template <bool Tiled>
class OwnStrips {
 public:
  __device__ OwnStrips(const ChainParams& params, int link)
      : weight_(params.steps[link].weight),
        units_(params.steps[link].units),
        pair_shift_(Tiled && weight_.matrix.gate != Activation::none ? 1 : 0),
        first_(static_cast<int>(blockIdx.x) - params.plan.first_block[link]) {
    if (first_ < 0) first_ += static_cast<int>(gridDim.x);
  }

  __device__ bool has(int i) const { return unit(i) < units_; }

  __device__ Strip operator[](int i) const {
    Strip strip = {i & pair_shift_, unit(i)};
    while (Tiled && strip.index * kStripRows >= weight_.parts[strip.part].rows)
      strip.index -= ceil_div(weight_.parts[strip.part++].rows, kStripRows);
    return strip;
  }

 private:
  __device__ int unit(int i) const { return first_ + (i >> pair_shift_) * static_cast<int>(gridDim.x); }

  const ChainedWeight& weight_;
  int units_;
  int pair_shift_;
  int first_;
};

__device__ int boxes_across(const Matrix& matrix) {
  return ceil_div(matrix.values.cols, is_8_bit(matrix.values.dtype) ? 128 : 64);
}

// The thread that fills the ring. It goes through the block's strips, link after link.
template <bool Tiled>
class WeightFetcher {
 public:
  __device__ WeightFetcher(const ChainParams& params, uint32_t shared, Ring ring, const volatile int& current_link)
      : params_(params), shared_(shared), ring_(ring), oldest_(ring), current_link_(current_link) {}

  __device__ __forceinline__ void run() {
    for (int link = 0; link < params_.link_count && !Tiled; ++link) prefetch_map(params_.steps[link].boxes);
#pragma unroll 1
    for (link_ = 0; link_ < params_.link_count; ++link_) {
      const ChainStep& step = params_.steps[link_];
      const OwnStrips<Tiled> strips(params_, link_);
#pragma unroll 1
      for (int i = 0; strips.has(i); ++i) {
        const Strip strip = strips[i];
        Tiled ? fetch_tiles(step.weight.parts[strip.part].segment, strip.index) : fetch_boxes(step, strip.index);
      }
    }
  }

 private:
  __device__ __forceinline__ void fetch_tiles(TiledSegment segment, int strip) {
    const int tile_bytes = 4 * segment.tile_words;
#pragma unroll 1
    for (int first = 0; first < segment.tile_count; first += kChainWarps, ring_.advance()) {
      const int tiles = min(kChainWarps, segment.tile_count - first);
      const int block_bytes = segment.blocks == nullptr ? 0 : tiles / 2 * kTileBlockBytes;
      const uint32_t to = take_stage(tiles * tile_bytes + block_bytes);
      bulk_load_once(to, segment.tile(strip, first), tiles * tile_bytes, ring_.full());
      if (block_bytes > 0)
        bulk_load_once(to + kChainWarps * tile_bytes, segment.block(strip, first), block_bytes, ring_.full());
    }
  }

  __device__ __forceinline__ void fetch_boxes(const ChainStep& step, int strip) {
    const Tensor& values = step.weight.matrix.values;
    const int across = boxes_across(step.weight.matrix), box_cols = is_8_bit(values.dtype) ? 128 : 64;
    if (values.scales != nullptr) prefetch_line(values.scales + strip * kStripRows);
#pragma unroll 1
    for (int first = 0; first < across; first += kStageBoxes, ring_.advance()) {
      const int boxes = min(kStageBoxes, across - first);
      const uint32_t to = take_stage(boxes * kBoxBytes);
#pragma unroll
      for (int box = 0; box < kStageBoxes && box < boxes; ++box)
        tma_load_once(to + box * kBoxBytes, step.boxes, (first + box) * box_cols, strip * kStripRows, ring_.full());
    }
  }

  __device__ __forceinline__ uint32_t take_stage(int bytes) {
    ring_.wait_until_empty();
    for (; in_flight_ >= most_in_flight(); --in_flight_) {
      oldest_.wait_until_full();
      oldest_.advance();
    }
    ++in_flight_;
    ring_.full().arrive_expecting(bytes);
    return shared_ + ring_.stage() * params_.plan.stage_bytes;
  }

  __device__ int most_in_flight() const {
    const ChainPlan& plan = params_.plan;
    if (link_ <= current_link_) return plan.stages_in_flight;
    return link_ == 0 ? plan.in_flight_before_chain : plan.in_flight_before_link;
  }

  const ChainParams& params_;
  uint32_t shared_;
  Ring ring_;
  Ring oldest_;
  const volatile int& current_link_;  // The last that the block has begun to multiply.
  int link_ = 0;
  int in_flight_ = 0;
};

// Each barrier adds 2^31 to the word in all, so its top bit flips as the last block arrives, and it is never reset.
class GridBarrier {
 public:
  __device__ explicit GridBarrier(uint32_t* word) : word_(word), phase_(threadIdx.x == 0 ? __ldcg(word) : 0) {}

  __device__ void arrive() const {
    sync_chain_warps();
    const uint32_t share = blockIdx.x == 0 ? 0x80000000U - (gridDim.x - 1) : 1;
    if (threadIdx.x == 0) asm volatile("red.release.gpu.global.add.u32 [%0], %1;" ::"l"(word_), "r"(share) : "memory");
  }

  __device__ void wait() {
    uint32_t now = phase_;
    while (threadIdx.x == 0 && (now ^ phase_) >> 31 == 0)
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(now) : "l"(word_) : "memory");
    phase_ = now;
    sync_chain_warps();
  }

 private:
  uint32_t* word_;
  uint32_t phase_;
};

// The warps that multiply. They take as many strips together as there are warps. Each then finishes one of those, with
// a lane for each of its rows.
template <typename T, bool Tiled>
class StripWorker {
  using Inputs = ChainInput<T, Tiled>;

 public:
  __device__ StripWorker(const ChainParams& params, std::byte* memory, Ring ring, volatile int& current_link)
      : params_(params), memory_(memory), ring_(ring), warp_(warp_index()), current_link_(current_link) {}

  __device__ __forceinline__ void run() {
    const auto inputs_of = [&](const ChainStep& step) {
      return Inputs(step.link, step.weight.matrix.values.dtype,
                    memory_ + params_.plan.stages * params_.plan.stage_bytes);
    };
    inputs_of(params_.steps[0]).fetch_norm_weights();
    wait_for_previous_kernel();
    GridBarrier barrier(params_.barrier);
#pragma unroll 1
    for (int link = 0; link < params_.link_count; ++link) {
      const ChainStep& step = params_.steps[link];
      const Inputs inputs = inputs_of(step);
      if (link > 0) {
        barrier.arrive();
        inputs.fetch_norm_weights();
        barrier.wait();
      }
      const float row_scale = inputs.prepare();
      if (threadIdx.x == 0) current_link_ = link;
      const OwnStrips<Tiled> strips(params_, link);
#pragma unroll 1
      for (int first = 0; strips.has(first); first += kChainWarps) {
        if (first > 0) sync_chain_warps();
        multiply_group(step, strips, first, inputs, row_scale);
      }
    }
  }

 private:
  // Where a lane's result goes, and what it meets on the way.
  struct Ending {
    int at = -1;
    float scale = 1;
    float bias = 0;
    T before = {};
  };

  __device__ static int lane() { return static_cast<int>(threadIdx.x % 32); }

  // [strips, warps, a strip's rows]
  __device__ static auto& shares() {
    __shared__ float sums[kChainWarps][kChainWarps][kStripRows];
    return sums;
  }

  __device__ __forceinline__ void multiply_group(const ChainStep& step, const OwnStrips<Tiled>& strips, int first,
                                                 const Inputs& inputs, float row_scale) {
    const Matrix& matrix = step.weight.matrix;
    const Tensor& out = step.link.linear.out;
    const Ending ending = strips.has(first + warp_) ? ending_of(step, strips[first + warp_]) : Ending{};
#pragma unroll 1
    for (int i = 0; i < kChainWarps && strips.has(first + i); ++i) {
      if constexpr (Tiled) {
        multiply_tiles(step.weight.parts[strips[first + i].part].segment, inputs.split_row(), i);
      } else if (matrix.values.dtype == DType::int8) {
        multiply_boxes<int8_t>(matrix, inputs, i);
      } else {
        matrix.values.dtype == DType::fp8 ? multiply_boxes<E4M3>(matrix, inputs, i)
                                          : multiply_boxes<T>(matrix, inputs, i);
      }
    }
    sync_chain_warps();

    float value = total(warp_) * ending.scale * row_scale + ending.bias + static_cast<float>(ending.before);
    if (matrix.gate != Activation::none) {
      const float up = Tiled ? total(warp_ | 1) : __shfl_down_sync(kAllLanes, value, kGateInterleave);
      value = gated(matrix.gate, value, up);
    }
    if (ending.at < 0) return;
    if (out.dtype == DType::f32) {
      static_cast<float*>(out.data)[ending.at] = value;
    } else {
      static_cast<T*>(out.data)[ending.at] = static_cast<T>(value);
    }
  }

  // Its loads arrive while the strips are multiplied. Of a gate and its partner, the gate's lane stores.
  __device__ __forceinline__ Ending ending_of(const ChainStep& step, Strip strip) const {
    const Linear& op = step.link.linear;
    const Tensor& values = step.weight.matrix.values;
    const int row = strip.index * kStripRows + lane();
    if (row >= (Tiled ? step.weight.parts[strip.part].rows : values.rows)) return {};
    int col = Tiled ? step.weight.parts[strip.part].first_output + row : row;
    Ending ending = {.scale = !Tiled && values.scales != nullptr ? values.scales[row] : 1.0F};
    if (step.weight.matrix.gate != Activation::none) {
      if (Tiled ? strip.part == 1 : (row & kGateInterleave) != 0) return ending;
      if (!Tiled) col = row / (2 * kGateInterleave) * kGateInterleave + row % kGateInterleave;
    }
    ending.at = col;
    if (op.bias != nullptr) ending.bias = op.bias[col];
    if (op.accumulate) ending.before = __ldcg(static_cast<const T*>(op.out.data) + ending.at);
    return ending;
  }

  // Calls body(stage, piece) for this warp's pieces of a strip, of which each stage holds `in_stage`.
  template <typename Body>
  __device__ __forceinline__ void for_own_pieces(int pieces, int in_stage, int own, Body body) {
#pragma unroll 1
    for (int first = 0; first < pieces; first += in_stage, ring_.advance()) {
      ring_.wait_until_full();
      if (first + own < pieces) body(memory_ + ring_.stage() * params_.plan.stage_bytes, first + own);
      __syncwarp();
      if (lane() == 0) ring_.empty().arrive();
    }
  }

  // `place` is the strip's in its group.
  __device__ __forceinline__ void multiply_tiles(const TiledSegment& segment, const SplitRow& inputs, int place) {
    TileProduct product(segment.format, inputs);
    const int codes = warp_ * segment.tile_words, block = kChainWarps * segment.tile_words + warp_ / 2 * kStripRows;
    product.add_tiles([&](auto add_tile) {
      for_own_pieces(segment.tile_count, kChainWarps, warp_, [&](const std::byte* stage, int tile) {
        const auto* words = reinterpret_cast<const uint32_t*>(stage);
        add_tile(words + codes, words + block, tile);
      });
    });
    shares()[place][warp_][lane() % 4 * 8 + lane() / 4] = product.total();
  }

  // The two warps of a box take its 16-byte chunks in turn, which keeps their lanes on different banks.
  template <typename In>
  __device__ __forceinline__ void multiply_boxes(const Matrix& matrix, const Inputs& inputs, int place) {
    SumOf<In> sums[2][4] = {};
    const int chunk = lane() % 4 * 2 + warp_ % 2;
    const uint32_t own = swizzled(warp_ / 2 * kBoxBytes, lane() / 4, chunk);
    for_own_pieces(boxes_across(matrix), kStageBoxes, warp_ / 2, [&](const std::byte* stage, int box) {
      const uint4 in = *reinterpret_cast<const uint4*>(inputs.place(box * 128, sizeof(In) == 1) + chunk * 16);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto* rows = reinterpret_cast<const uint4*>(stage + own + half * kBoxBytes / 2);
        const uint4 top = rows[0], bottom = rows[8 * 8];
        const uint32_t weights[2][4] = {{top.x, bottom.x, top.y, bottom.y}, {top.z, bottom.z, top.w, bottom.w}};
        if constexpr (sizeof(In) == 1) {
          mma_16x8x32(sums[half], weights[0], in.x, in.y);
          mma_16x8x32(sums[half], weights[1], in.z, in.w);
        } else {
          mma_16x8x16<In>(sums[half], weights[0], in.x, in.y);
          mma_16x8x16<In>(sums[half], weights[1], in.z, in.w);
        }
      }
    });
#pragma unroll
    for (int i = 0; i < 4; ++i) {  // Every column of the product is the same.
      if (lane() % 4 == i) shares()[place][warp_][i * 8 + lane() / 4] = static_cast<float>(sums[i / 2][i % 2 * 2]);
    }
  }

  __device__ __forceinline__ static float total(int strip) {
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < kChainWarps; ++warp) sum += shares()[strip][warp][lane()];
    return sum;
  }

  const ChainParams& params_;
  std::byte* memory_;
  Ring ring_;
  int warp_;
  volatile int& current_link_;
};

#endif

// Few registers, so that the attention's kernels fit beside it.
template <typename T, bool Tiled>
__global__ void __maxnreg__(112) chain_kernel(const __grid_constant__ ChainParams params) {
#if MILLRACE_HOPPER
  extern __shared__ __align__(1024) std::byte memory[];
  const ChainPlan& plan = params.plan;
  const Ring ring(shared_address(memory) + plan.stages * plan.stage_bytes + plan.input_bytes, plan.stages);
  __shared__ int current_link;
  if (threadIdx.x == kChainThreads) {
    ring.init(kChainWarps);
    current_link = -1;
  }
  __syncthreads();
  start_next_kernel();
  if (threadIdx.x < kChainThreads) {
    StripWorker<T, Tiled>(params, memory, ring, current_link).run();
  } else if (threadIdx.x == kChainThreads) {
    WeightFetcher<Tiled>(params, shared_address(memory), ring, current_link).run();
  }
#endif
}

}  // namespace

ChainedShape ChainedWeight::shape() const {
  if (part_count == 0) return {false, ceil_div(matrix.values.rows, kStripRows), kStageBoxes * kBoxBytes};
  ChainedShape shape = {.is_tiled = true};
  for (const Part& part : std::span(parts, part_count)) {
    shape.units += ceil_div(part.rows, kStripRows);
    const int blocks = part.segment.blocks == nullptr ? 0 : kChainWarps / 2 * kTileBlockBytes;
    shape.stage_bytes = std::max(shape.stage_bytes, kChainWarps * 4 * part.segment.tile_words + blocks);
  }
  if (matrix.gate != Activation::none) shape.units /= 2;
  return shape;
}

void run_chain(Device& device, const ChainPlan& plan, std::span<const Link> links,
               std::span<const ChainedWeight> weights, uint32_t* barrier) {
  ChainParams params = {.link_count = static_cast<int>(links.size()), .plan = plan, .barrier = barrier};
  const bool is_tiled = weights[0].part_count > 0;
  for (size_t i = 0; i < links.size(); ++i) {
    params.steps[i] = {is_tiled ? CUtensorMap{} : matrix_map(weights[i].matrix.values, kStripRows), links[i],
                       weights[i], weights[i].shape().units};
  }
  const LaunchShape shape = {
      .grid = dim3(device.target().sm_count),
      .block = dim3(kChainThreads + 32),
      .shared_bytes = static_cast<size_t>(plan.stages * (plan.stage_bytes + Ring::kBarrierBytes) + plan.input_bytes),
      .all_at_once = true};
  with_half_type(device.dtype(), [&]<typename T>(T) {
    launch(device, is_tiled ? chain_kernel<T, true> : chain_kernel<T, false>, shape, params);
  });
}

}  // namespace millrace::cuda
