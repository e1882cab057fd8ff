// The memory-bound kernels around attention itself: RoPE and the cache write before it, merging after it.
#include <bit>

#include "backend/cuda/attention/attention_kernels.h"
#include "backend/cuda/chain/chain_plan.h"
#include "backend/cuda/device/hopper.cuh"
#include "backend/cuda/device/launch.cuh"
#include "backend/cuda/rows/row_tile.cuh"

namespace millrace::cuda {
namespace {

constexpr int kLoneRowThreads = 128;
constexpr int kMostLoneRowBlocks = 8;

__global__ void rope_turns_kernel(const RowPosition* rows, const float* frequencies, float scale, float growth,
                                  int growth_period, RopeTurns out) {
  start_next_kernel();
  wait_for_previous_kernel();
  const RowPosition row = rows[blockIdx.x];
  float sine, cosine;
  sincosf(static_cast<float>(row.position) * frequencies[row.rope_set * blockDim.x + threadIdx.x], &sine, &cosine);
  out.turns[2 * blockIdx.x * blockDim.x + threadIdx.x] = cosine * scale;
  out.turns[(2 * blockIdx.x + 1) * blockDim.x + threadIdx.x] = sine * scale;
  if (out.query_factors != nullptr && threadIdx.x == 0)
    out.query_factors[blockIdx.x] = 1 + growth * log1pf(static_cast<float>(row.position / growth_period));
}

template <typename Op>
__device__ float reduce_over_lanes(float value, int lanes, Op op) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = op(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// A lane's share of one head: an octet from each half of what RoPE turns, since it pairs them, or of the rest.
struct HeadPart {
  Octet low, high;
  int low_at, high_at;

  __device__ void scale(float factor) {
    low = low * factor;
    high = high * factor;
  }

  __device__ void turn(const Octet& cosines, const Octet& sines) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float x = low.at[i], y = high.at[i];
      low.at[i] = x * cosines.at[i] - y * sines.at[i];
      high.at[i] = y * cosines.at[i] + x * sines.at[i];
    }
  }

  __device__ void store_halves(void* head, DType dtype) const {
    *reinterpret_cast<uint4*>(static_cast<uint16_t*>(head) + low_at) = low.pack(dtype);
    *reinterpret_cast<uint4*>(static_cast<uint16_t*>(head) + high_at) = high.pack(dtype);
  }

  __device__ void store_cached(const PageLayout& layout, std::byte* page, int head, bool is_value, int token,
                               Bf16 scale) const {
    std::byte* to = page + layout.row(head, is_value, token);
    if (layout.dtype != DType::fp8) return store_halves(to, layout.dtype);
    const float inverse = inverse_scale(scale);
    *reinterpret_cast<uint2*>(to + low_at) = low.quantize(scale, inverse);
    *reinterpret_cast<uint2*>(to + high_at) = high.quantize(scale, inverse);
    if (low_at == 0) *reinterpret_cast<Bf16*>(page + layout.scale(head, is_value, token)) = scale;
  }
};

// A lane's share of a cached value. Quantising zeros would not do: where a word's two halves are provably equal,
// CUDA 12.9's assembler takes the upper one from a register that was never written.
__device__ void clear_value(const PageLayout& layout, std::byte* page, int head, int token, int offset) {
  auto* words = reinterpret_cast<uint4*>(page + layout.row(head, true, token));
  if (layout.dtype != DType::fp8) {
    words[offset / 4] = words[offset / 4 + 1] = uint4{};
    return;
  }
  words[offset / 8] = uint4{};
  if (offset == 0) *reinterpret_cast<uint16_t*>(page + layout.scale(head, true, token)) = 0;
}

// The grid is [rows, heads' lanes / block]. Each head takes `lanes` lanes, a power of two, of which some may idle.
__global__ void __launch_bounds__(128)
    write_cache_kernel(AttentionParams params, Attention op, RopeTurns rope, const CacheSlot* slots, int lanes) {
  start_next_kernel();
  const size_t row = row_from_last();
  const PageLayout& layout = params.layout;
  const int half = layout.head_dim / 2;
  const int thread = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x);
  const int head = thread >> (__ffs(lanes) - 1);
  const int offset = 8 * (thread & (lanes - 1));
  const int kv_head = head - params.heads;  // Negative for queries; from kv_heads on, values.
  const bool is_value = kv_head >= layout.kv_heads;
  const CacheSlot slot = slots[row];
  const bool active = offset < half && kv_head < (op.writes_cache ? 2 * layout.kv_heads : 0) && slot.page >= 0;
  const bool is_paired = offset < rope.pairs;
  const int low_at = is_paired ? offset : rope.pairs + offset;
  const int high_at = is_paired ? rope.pairs + offset : half + offset;
  const bool turns = active && is_paired && !is_value;
  uint16_t* values = static_cast<uint16_t*>(op.qkv.data) + row * op.qkv.cols + head * layout.head_dim;
  wait_for_previous_kernel();

  uint4 low = {}, high = {};
  Octet cosines = {}, sines = {};
  if (active) {
    low = *reinterpret_cast<const uint4*>(values + low_at);
    high = *reinterpret_cast<const uint4*>(values + high_at);
  }
  if (turns) {
    cosines = Octet::load(rope.turns + row * 2 * rope.pairs + low_at);
    sines = Octet::load(rope.turns + row * 2 * rope.pairs + high_at);
  }
  HeadPart part = {Octet::unpack(op.qkv.dtype, low), Octet::unpack(op.qkv.dtype, high), low_at, high_at};
  if (op.q_norm != nullptr) {
    const float squares = reduce_over_lanes(part.low.sum_of_squares(part.high.sum_of_squares()), lanes, Sum{});
    const float factor = rsqrtf(squares / static_cast<float>(layout.head_dim) + op.epsilon);
    const float* weights = kv_head < 0 ? op.q_norm : op.k_norm;
    if (!is_value || op.norms_values) part.scale(factor);
    if (active && !is_value) {
      part.low = part.low * Octet::load(weights + low_at);
      part.high = part.high * Octet::load(weights + high_at);
    }
  }
  if (turns) part.turn(cosines, sines);
  if (rope.query_factors != nullptr && kv_head < 0) part.scale(rope.query_factors[row]);

  Bf16 scale = 0.0F;
  if (layout.dtype == DType::fp8 && __any_sync(kAllLanes, kv_head >= 0)) {
    scale = reduce_over_lanes(part.low.largest_magnitude(part.high.largest_magnitude()), lanes, MaxOrNan{}) / kFp8Max;
  }
  if (!active) return;
  if (kv_head < 0) return part.store_halves(values, op.qkv.dtype);
  std::byte* page = params.page(slot.page);
  const int cached_head = is_value ? kv_head - layout.kv_heads : kv_head;
  part.store_cached(layout, page, cached_head, is_value, slot.token, scale);
  if (is_value && slot.clears_rest != 0) {
    for (int token = slot.token + 1; token < kPageTokens; ++token)
      clear_value(layout, page, cached_head, token, offset);
  }
}

// The grid is [pages, KV heads]; a thread widens 16 values.
__global__ void widen_kernel(AttentionParams params, const int32_t* pages, std::byte* to) {
  start_next_kernel();
  const PageLayout& layout = params.layout;
  const PageLayout wide = {layout.kv_heads, layout.head_dim, params.qkv.dtype};
  const std::byte* page = params.page(pages[blockIdx.x]);
  const int head = static_cast<int>(blockIdx.y);
  const int row = 16 * static_cast<int>(threadIdx.x) / layout.head_dim;
  wait_for_previous_kernel();
  const uint4 codes = reinterpret_cast<const uint4*>(page + layout.row(head, false, 0))[threadIdx.x];
  const float scale = *reinterpret_cast<const Bf16*>(page + layout.scale(head, row >= kPageTokens, row % kPageTokens));
  auto* words = reinterpret_cast<uint4*>(to + blockIdx.x * wide.bytes() + wide.row(head, false, 0)) + 2 * threadIdx.x;
  words[0] = Octet::dequantize({codes.x, codes.y}, scale).pack(wide.dtype);
  words[1] = Octet::dequantize({codes.z, codes.w}, scale).pack(wide.dtype);
}

// Eight columns of some of a row's partial results, added up with weights of 2^(log - largest).
struct Merge {
  Octet sum;
  float total;
  float largest;

  __device__ void raise_to(float log) {
    const float shrink = fast_exp2(largest - log);
    sum = sum * shrink;
    total *= shrink;
    largest = log;
  }

  __device__ void add(const Merge& other) {
    raise_to(fmaxf(largest, other.largest));
    const float weight = fast_exp2(other.largest - largest);
    sum.add(other.sum, weight);
    total = fmaf(other.total, weight, total);
  }

  __device__ Octet result(const AttentionParams& params, int col) const {
    const float* sinks = params.sinks;
    const float sink = sinks == nullptr ? 0.0F : fast_exp2(sinks[col / params.layout.head_dim] * kLog2E - largest);
    return sum * (1.0F / (total + sink));
  }
};

// Parts are loaded this many at a time, so that a single row pays few trips to memory.
template <int AtOnce>
__device__ Merge merge_partials(const AttentionParams& params, RowRange parts, int col) {
  const int head = col / params.layout.head_dim;
  Merge merge = {{}, 0, -INFINITY};
  for (int first = 0; first < parts.count; first += AtOnce) {
    uint4 words[AtOnce];
    float logs[AtOnce];
    float largest = merge.largest;
#pragma unroll
    for (int i = 0; i < AtOnce; ++i) {
      const size_t part = parts.first + min(first + i, parts.count - 1);
      words[i] = static_cast<const uint4*>(params.partials.data)[(part * params.partials.cols + col) / 8];
      logs[i] = params.partial_logs[part * params.heads + head];
      largest = fmaxf(largest, logs[i]);
    }
    merge.raise_to(largest);
#pragma unroll
    for (int i = 0; i < AtOnce; ++i) {
      const float weight = first + i < parts.count ? fast_exp2(logs[i] - largest) : 0.0F;
      merge.sum.add(Octet::unpack(params.partials.dtype, words[i]), weight);
      merge.total += weight;
    }
  }
  return merge;
}

template <int Octets, int AtOnce>
__global__ void __launch_bounds__(Octets == 1 ? 1024 : kMostAttentionCols / 32)
    finish_kernel(AttentionParams params, const RowRange* merges, Tensor out) {
  start_next_kernel();
  const int row = static_cast<int>(blockIdx.x);
  const RowRange parts = merges[row];
  wait_for_previous_kernel();
  RowTile<Octets> tile;
  if (parts.count == 0) {
    if (out.data == params.whole.data) return;
    tile.load_halves(params.whole, row);
  } else {
#pragma unroll
    for (int i = 0; i < Octets; ++i) {
      const int col = tile.column(i);
      tile.part[i] = col < out.cols ? merge_partials<AtOnce>(params, parts, col).result(params, col) : Octet{};
    }
  }
  tile.store(out, row);
}

// The same for a lone row. Its blocks are small, to fit beside a chain's, so a cluster of them shares the row.
// A second set of threads merges half of the parts.
__global__ void __maxnreg__(88) finish_lone_kernel(AttentionParams params, const RowRange* merges, Tensor out) {
#if MILLRACE_HOPPER
  constexpr int kWarps = kLoneRowThreads / 32;
  start_next_kernel();
  const RowRange parts = merges[0];
  const int first = 8 * kLoneRowThreads * static_cast<int>(blockIdx.x),
            cols = min(out.cols - first, 8 * kLoneRowThreads);
  const auto own_columns = [&](const Tensor& whole) {
    return Tensor{static_cast<std::byte*>(whole.data) + first * dtype_size(whole.dtype), whole.dtype, 1, cols,
                  whole.scales};
  };
  cluster_sync();  // Each block must be running before another writes to it.
  wait_for_previous_kernel();
  __shared__ Merge second_halves[kLoneRowThreads];
  RowTile<1> tile = {};
  const int col = first + tile.column(0), half = parts.count / 2;
  const RowRange own =
      threadIdx.y == 0 ? RowRange{parts.first, parts.count - half} : RowRange{parts.first + parts.count - half, half};
  Merge merge = merge_partials<8>(params, own, min(col, out.cols - 8));
  if (threadIdx.y == 1) second_halves[threadIdx.x] = merge;
  __syncthreads();
  if (threadIdx.y == 1) return;
  if (parts.count == 0) {
    tile.load_halves(own_columns(params.whole), 0);
  } else if (col < out.cols) {
    merge.add(second_halves[threadIdx.x]);
    tile.part[0] = merge.result(params, col);
  }
  const int row = 0;
  tile.store_copies(own_columns(out), &row, 1, [](float largest) {
    __shared__ float of_warps[kMostLoneRowBlocks * kWarps];
    const unsigned lane = threadIdx.x % 32;
    largest = warp_reduce(largest, MaxOrNan{});
    if (lane < gridDim.x)
      *static_cast<float*>(__cluster_map_shared_rank(of_warps + blockIdx.x * kWarps + threadIdx.x / 32, lane)) =
          largest;
    cluster_sync();
    return warp_reduce(lane < gridDim.x * kWarps ? of_warps[lane] : 0.0F, MaxOrNan{});
  });
#endif
}

}  // namespace

void compute_rope_turns(Device& device, DeviceList<RowPosition> rows, const AttentionSpec& spec,
                        const float* frequencies, const RopeTurns& out) {
  if (out.pairs == 0) return;
  launch(device, rope_turns_kernel, {dim3(rows.size), dim3(out.pairs)}, rows.data, frequencies, spec.rope_scale,
         spec.query_growth, spec.growth_period, out);
}

void write_cache(Device& device, const AttentionParams& params, const Attention& op, const RopeTurns& rope,
                 const CacheSlot* slots) {
  const auto lanes = static_cast<int>(std::bit_ceil(params.layout.head_dim / 16U));
  const int heads = params.heads + (op.writes_cache ? 2 * params.layout.kv_heads : 0);
  const dim3 grid(op.qkv.rows, ceil_div(heads * lanes, 128));
  launch(device, write_cache_kernel, {grid, dim3(128)}, params, op, rope, slots, lanes);
}

void widen_pages(Device& device, const AttentionParams& params, DeviceList<int32_t> pages, std::byte* to) {
  launch(device, widen_kernel, {dim3(pages.size, params.layout.kv_heads), dim3(2 * params.layout.head_dim)}, params,
         pages.data, to);
}

void finish_attention(Device& device, const AttentionParams& params, const RowRange* merges, Tensor out) {
  // Few rows wait on latency and many on bandwidth. Whole rows come out the same either way.
  const unsigned blocks = ceil_div(out.cols, 8 * kLoneRowThreads);
  if (takes_chains(device.target(), out.rows) && blocks <= kMostLoneRowBlocks) {
    launch(device, finish_lone_kernel, {dim3(blocks), dim3(kLoneRowThreads, 2), 0, blocks}, params, merges, out);
  } else if (out.rows <= 2 * device.target().sm_count && RowTile<1>::threads(out.cols) <= 1024) {
    launch(device, finish_kernel<1, 8>, {dim3(out.rows), dim3(RowTile<1>::threads(out.cols))}, params, merges, out);
  } else {
    launch(device, finish_kernel<4, 2>, {dim3(out.rows), dim3(RowTile<4>::threads(out.cols))}, params, merges, out);
  }
}

}  // namespace millrace::cuda
