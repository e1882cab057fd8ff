// Paged attention with one warp for each work item and KV head, on any card with mma.sync.
//
// Keys are the tensor cores' 16-row operand and query heads their 8 columns, so a small group wastes little. A dot
// product does not care in which order dimensions come, so each lane loads wide slices of the cache straight into
// its fragments, without passing through shared memory. Columns never mix and pages are taken in order: a row's bits
// are the same in decode and in prefill.
//
// A head of 512 does not fit a warp's registers. A block's four warps then take a quarter of its dimensions each, and
// add up their scores through shared memory.
#include "backend/cuda/attention/attention_kernels.h"
#include "backend/cuda/device/launch.cuh"
#include "backend/cuda/device/numbers.cuh"

namespace millrace::cuda {
namespace {

// One lane's `Words` words of a row that `Lanes` lanes share, in pieces of 16 bytes, then of 8, then of 4.
template <int Words, int Lanes>
struct Slice {
  uint32_t word[Words];

  __device__ static constexpr int piece_words(int index) {
    return index < Words / 4 * 4 ? 4 : index < Words / 2 * 2 ? 2 : 1;
  }

  __device__ static constexpr int byte_offset(int lane, int index) {
    const int piece = piece_words(index);
    return 4 * (index / piece * piece * Lanes + lane * piece + index % piece);
  }

  // Volatile, so that the loads stay ahead of the arithmetic that hides them.
  __device__ __forceinline__ void load(const std::byte* row, int lane) {
#pragma unroll
    for (int i = 0; i < Words; ++i) {
      const std::byte* from = row + byte_offset(lane, i);
      uint32_t* to = word + i;
      if (i % piece_words(i) != 0) continue;
      if (piece_words(i) == 4) {
        asm volatile("ld.global.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "l"(from));
      } else if (piece_words(i) == 2) {
        asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
      } else {
        asm volatile("ld.global.u32 %0, [%1];" : "=r"(to[0]) : "l"(from));
      }
    }
  }
};

__host__ __device__ constexpr int warps_for_head(int head_dim) { return head_dim > 256 ? 4 : 1; }

// `Tiles` times 8 columns. Lane (g, t) holds, of each tile: the query of column g; the scores of keys g and g + 8 in
// columns 2 t and 2 t + 1; and slice g of those two columns' results.
template <typename T, bool Fp8, int HeadDim, int Tiles>
class WarpAttention {
  using Math = std::conditional_t<Fp8, F16, T>;
  static constexpr int kSize = Fp8 ? 1 : 2;
  static constexpr int kRowBytes = HeadDim * kSize;
  static constexpr int kWarps = warps_for_head(HeadDim);
  static constexpr int kOwnDim = HeadDim / kWarps;
  static constexpr bool kReadsAhead = Fp8 && Tiles == 1;  // Its registers hold too few bytes to keep memory busy.
  static constexpr int kSteps = kOwnDim / 16;
  using KeySlice = Slice<kOwnDim * kSize / 16, 4>;
  using ValueSlice = Slice<kOwnDim * kSize / 32, 8>;

  // A weight times an fp8 value's scale is rounded to FP16. Without this the many small weights of a long context would
  // vanish. Values past 28,000 overflow, and their row fails.
  static constexpr float kLift = Fp8 ? 1024.0F : 1.0F;

 public:
  // It takes the `bundle`th bundle of query heads.
  __device__ WarpAttention(const AttentionParams& params, const WorkItem& item, int bundle)
      : params_(params),
        item_(item),
        first_head_(bundle * params.bundle_size),
        g_(threadIdx.x % 32 / 4),
        t_(threadIdx.x % 4) {}

  __device__ __forceinline__ void run() {
    const int32_t* table = params_.pages + item_.table;
    const std::byte* page = params_.page(table[item_.first_page]);
    int following = table[min(item_.first_page + 1, item_.end_page - 1)];
    const T* queries[Tiles];
    prepare(queries);
    int left = params_.queries[item_.first_query + item_.queries - 1].position - item_.first_page * kPageTokens;
    if (params_.prefetches_pages) prefetch(page);
    if (params_.prefetches_pages || kReadsAhead) prefetch(params_.page(following));
    wait_for_previous_kernel();
    load_keys(page, left);
    load_values(page, left);
    load_queries(queries);

    for (int index = item_.first_page; index < item_.end_page; ++index) {
      const bool more = index + 1 < item_.end_page;
      page = params_.page(following);
      following = table[min(index + 2, item_.end_page - 1)];
      float scores[Tiles][4];
      score(scores);
      if constexpr (kWarps > 1) add_up_scores(scores, index % 2);
      const uint2 scales = scales_;
      left -= kPageTokens;
      if (more) load_keys(page, left);
      uint32_t weights[Tiles][2];
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile)
        weigh(tile, index * kPageTokens + g_, scales, scores[tile], weights[tile]);
      accumulate(weights);
      if (more) load_values(page, left);
      if (kReadsAhead && index + 2 < item_.end_page) prefetch(params_.page(following));
    }
    store();
  }

 private:
  __device__ PageLayout layout() const { return {params_.layout.kv_heads, HeadDim, Fp8 ? DType::fp8 : DType::bf16}; }
  __device__ int kv_head() const { return first_head_ / params_.group_size(); }
  __device__ static int first_dim() { return static_cast<int>(threadIdx.x / 32 % kWarps) * kOwnDim; }
  __device__ int head_of(int column) const { return first_head_ + column % params_.bundle_size; }

  // Null for a column past the item's last.
  __device__ const Query* query_of(int column) const {
    const int query = column / params_.bundle_size;
    return query < item_.queries ? params_.queries + item_.first_query + query : nullptr;
  }

  __device__ __forceinline__ void prepare(const T* (&queries)[Tiles]) {
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile) {
      const Query* own = query_of(8 * tile + g_);
      queries[tile] = own == nullptr
                          ? nullptr
                          : static_cast<const T*>(params_.qkv.data) + static_cast<size_t>(own->row) * params_.qkv.cols +
                                head_of(8 * tile + g_) * HeadDim + first_dim();
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        const Query* query = query_of(8 * tile + 2 * t_ + c);
        position_[tile][c] = query == nullptr ? -1 : query->position;
        // There is no register left for each query's own window.
        if (params_.both_ways && query != nullptr) position_[tile][c] |= (query->position - query->first_key + 1) << 16;
        largest_[tile][c] = -1e30F;
      }
    }
  }

  __device__ __forceinline__ void load_queries(const T* const (&queries)[Tiles]) {
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int dim = KeySlice::byte_offset(t_, step * kSize) / kSize;
        query_[tile][step] = queries[tile] == nullptr ? uint2{} : *reinterpret_cast<const uint2*>(queries[tile] + dim);
      }
    }
    if constexpr (!std::is_same_v<T, Math>) {
      const auto convert = [](uint32_t pair) { return pack2<Math>(unpack2<T>(pair).x, unpack2<T>(pair).y); };
#pragma unroll
      for (int i = 0; i < Tiles * kSteps; ++i) {
        uint2& words = query_[i / kSteps][i % kSteps];
        words = {convert(words.x), convert(words.y)};
      }
    }
  }

  __device__ __forceinline__ void prefetch(const std::byte* page) const {
    const std::byte* own = page + layout().row(kv_head(), false, 0) + 128 * (threadIdx.x % 32);
#pragma unroll
    for (int at = 0; at < 2 * kPageTokens * kRowBytes; at += 128 * 32) {
      if (at + 128 * (threadIdx.x % 32) < 2 * kPageTokens * kRowBytes) prefetch_line(own + at);
    }
    if (Fp8 && threadIdx.x % 32 == 0) prefetch_line(page + layout().scale(kv_head(), false, 0));
  }

  // No query sees a page's tokens after `last`, so those keep whatever their registers hold. The widest rows leave no
  // register to know that.
  __device__ static bool is_needed(int token, int last) { return kOwnDim * kSize > 256 || token <= last; }

  __device__ __forceinline__ void load_keys(const std::byte* page, int last) {
    const std::byte* rows = page + layout().row(kv_head(), false, g_) + first_dim() * kSize;
    if (is_needed(g_, last)) keys_[0].load(rows, t_);
    if (is_needed(g_ + 8, last)) keys_[1].load(rows + 8 * kRowBytes, t_);
    if constexpr (Fp8) {
      asm volatile("ld.global.v2.u32 {%0, %1}, [%2];"
                   : "=r"(scales_.x), "=r"(scales_.y)
                   : "l"(page + layout().scale(kv_head(), false, g_)));
    }
  }

  __device__ __forceinline__ void load_values(const std::byte* page, int last) {
    const std::byte* rows = page + layout().row(kv_head(), true, 2 * t_) + first_dim() * kSize;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (is_needed(2 * t_ + i / 2 * 8 + i % 2, last)) values_[i].load(rows + (i / 2 * 8 + i % 2) * kRowBytes, g_);
    }
  }

  __device__ __forceinline__ void score(float (&scores)[Tiles][4]) const {
#pragma unroll
    for (int i = 0; i < 4 * Tiles; ++i) scores[i / 4][i % 4] = 0;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      uint32_t keys[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t* words = keys_[i % 2].word;
        if constexpr (Fp8) {
          keys[i] = fp8x2_to_f16x2(words[step] >> (i / 2 * 16));
        } else {
          keys[i] = words[2 * step + i / 2];
        }
      }
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile) {
        mma_16x8x16<Math>(scores[tile], keys, query_[tile][step].x, query_[tile][step].y);
      }
    }
  }

  // With two buffers in turn, one barrier for each page is enough.
  __device__ __forceinline__ static void add_up_scores(float (&scores)[Tiles][4], int turn) {
    __shared__ float4 exchange[2][Tiles][kWarps][32];
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile)
      exchange[turn][tile][threadIdx.x / 32][threadIdx.x % 32] = {scores[tile][0], scores[tile][1], scores[tile][2],
                                                                  scores[tile][3]};
    __syncthreads();
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile) {
      float4 sum = {};
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) {
        const float4 part = exchange[turn][tile][warp][threadIdx.x % 32];
        sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
      }
      scores[tile][0] = sum.x, scores[tile][1] = sum.y, scores[tile][2] = sum.z, scores[tile][3] = sum.w;
    }
  }

  // One page of the running softmax, in base 2. Products are rounded one by one so that every instance agrees.
  __device__ __forceinline__ void weigh(int tile, int first_key, uint2 scale_words, float (&scores)[4],
                                        uint32_t (&weights)[2]) {
    const float2 scales[2] = {unpack2<Bf16>(scale_words.x), unpack2<Bf16>(scale_words.y)};  // Of key and value.
    const float cap = params_.soft_cap;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (Fp8) scores[i] = __fmul_rn(scores[i], scales[i / 2].x);
    }
    if (cap != 0) {
#pragma unroll
      for (float& s : scores) s = __fmul_rn(fast_tanh(__fmul_rn(s, __fdividef(params_.scale, cap))), cap * kLog2E);
    } else {
#pragma unroll
      for (float& s : scores) s = __fmul_rn(s, params_.scale * kLog2E);
    }
    const auto hide = [&](int i, int last_key, int window) {
      if (static_cast<unsigned>(last_key - first_key - i / 2 * 8) >= static_cast<unsigned>(window))
        scores[i] = -INFINITY;
    };
    if (params_.both_ways) {
#pragma unroll
      for (int i = 0; i < 4; ++i) hide(i, position_[tile][i % 2] & 0xFFFF, position_[tile][i % 2] >> 16);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) hide(i, position_[tile][i % 2], params_.window);
    }

    const float own[2] = {fmaxf(scores[0], scores[2]), fmaxf(scores[1], scores[3])};
    if (__any_sync(kAllLanes, own[0] > largest_[tile][0] || own[1] > largest_[tile][1])) {
#pragma unroll
      for (int c = 0; c < 2; ++c) raise_largest(tile, c, own[c]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      scores[i] = fast_exp2(scores[i] - largest_[tile][i % 2]);
      total_[tile][i % 2] = __fadd_rn(total_[tile][i % 2], scores[i]);
      if constexpr (Fp8) scores[i] *= scales[i / 2].y * kLift;
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) weights[r] = transposed(pack2<Math>(scores[2 * r], scores[2 * r + 1]));
  }

  __device__ __forceinline__ void raise_largest(int tile, int c, float own) {
    float largest = fmaxf(own, largest_[tile][c]);
#pragma unroll
    for (int distance = 4; distance < 32; distance *= 2) {
      largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
    }
    const float shrink = fast_exp2(largest_[tile][c] - largest);
    largest_[tile][c] = largest;
    total_[tile][c] = __fmul_rn(total_[tile][c], shrink);
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) sums_[tile][i / 2][i % 2 * 2 + c] *= shrink;
  }

  // A fragment wants two keys of one dimension in a word; the cache has two dimensions of one key.
  __device__ __forceinline__ void accumulate(const uint32_t (&weights)[Tiles][2]) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      uint32_t values[4];
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const uint32_t even = values_[2 * r].word[step * kSize / 2], odd = values_[2 * r + 1].word[step * kSize / 2];
        if constexpr (Fp8) {
          const uint32_t codes = __byte_perm(even, odd, step % 2 == 0 ? 0x5140 : 0x7362);
          values[2 * r] = fp8x2_to_f16x2(codes);
          values[2 * r + 1] = fp8x2_to_f16x2(codes >> 16);
        } else {
          values[2 * r] = __byte_perm(even, odd, 0x5410);
          values[2 * r + 1] = __byte_perm(even, odd, 0x7632);
        }
      }
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile) {
        mma_16x8x16<Math>(sums_[tile][step], values, weights[tile][0], weights[tile][1]);
      }
    }
  }

  __device__ __forceinline__ void store() const {
#pragma unroll
    for (int i = 0; i < 2 * Tiles; ++i) {
      const int tile = i / 2, c = i % 2, column = 8 * tile + 2 * t_ + c;
      float total = total_[tile][c];
#pragma unroll
      for (int distance = 4; distance < 32; distance *= 2) total += __shfl_xor_sync(kAllLanes, total, distance);
      const Query* query = query_of(column);
      if (query == nullptr) continue;
      if (params_.sinks != nullptr && query->partial < 0)
        total += fast_exp2(params_.sinks[head_of(column)] * kLog2E - largest_[tile][c]);
      const float factor = 1.0F / (total * kLift);
      uint16_t* result = params_.result(*query, head_of(column)) + first_dim();
      if (query->partial >= 0 && g_ == 0 && first_dim() == 0) {
        params_.partial_logs[query->partial * params_.heads + head_of(column)] = largest_[tile][c] + log2f(total);
      }
      const auto pair = [&](int step) {
        return pack2<T>(sums_[tile][step][c] * factor, sums_[tile][step][2 + c] * factor);
      };
#pragma unroll
      for (int step = 0; step < kSteps; step += 2) {
        const int dim = ValueSlice::byte_offset(g_, step * kSize / 2) / kSize;
        *reinterpret_cast<uint2*>(result + dim) = {pair(step), pair(step + 1)};
      }
    }
  }

  const AttentionParams& params_;
  const WorkItem item_;
  const int first_head_, g_, t_;

  uint2 query_[Tiles][kSteps];
  int position_[Tiles][2];
  KeySlice keys_[2] = {};
  ValueSlice values_[4] = {};
  uint2 scales_ = {};
  float largest_[Tiles][2];
  float total_[Tiles][2] = {};
  float sums_[Tiles][kSteps][4] = {};
};

// Neighbouring warps take the heads of one decode item, which are neighbours in memory, or one head of neighbouring
// prefill items, which meet in L1.
template <typename T, bool Fp8, int HeadDim, int Tiles>
__global__ void __launch_bounds__(128, Fp8&& HeadDim <= 128 && Tiles == 1 ? 4 : 2)
    attention_mma_kernel(const __grid_constant__ AttentionParams params, DeviceList<WorkItem> items, bool by_item) {
  start_next_kernel();
  constexpr int kTasks = 4 / warps_for_head(HeadDim);  // In a block.
  const int bundles = params.heads / params.bundle_size;
  const auto block = static_cast<int>(blockIdx.x);
  const int task = block * kTasks + static_cast<int>(threadIdx.x / (128 / kTasks));
  const int index = by_item ? task / bundles : block / bundles * kTasks + task % kTasks;
  const WorkItem item = index < items.size ? items.data[index] : WorkItem{};
  if (item.queries == 0) return wait_for_previous_kernel();
  WarpAttention<T, Fp8, HeadDim, Tiles>(params, item, (by_item ? task : block) % bundles).run();
}

template <int HeadDim, int Tiles>
void launch_attention_mma(Device& device, const AttentionParams& params, DeviceList<WorkItem> items, bool by_item) {
  constexpr int kTasks = 4 / warps_for_head(HeadDim);
  const int bundles = params.heads / params.bundle_size;
  const dim3 blocks(by_item ? ceil_div(items.size * bundles, kTasks) : ceil_div(items.size, kTasks) * bundles);
  with_half_type(device.dtype(), [&]<typename T>(T) {
    launch(device,
           params.layout.dtype == DType::fp8 ? attention_mma_kernel<T, true, HeadDim, Tiles>
                                             : attention_mma_kernel<T, false, HeadDim, Tiles>,
           {blocks, dim3(128)}, params, items, by_item);
  });
}

template <bool Decode>
void attend_mma(Device& device, const AttentionParams& params, DeviceList<WorkItem> items) {
  const auto attend = [&]<int HeadDim>() {
    launch_attention_mma<HeadDim, (Decode ? kDecodeColumns : prefill_columns(HeadDim)) / 8>(device, params, items,
                                                                                            Decode);
  };
  switch (params.layout.head_dim) {
    case 64:
      return attend.template operator()<64>();
    case 96:
      return attend.template operator()<96>();
    case 128:
      return attend.template operator()<128>();
    case 256:
      return attend.template operator()<256>();
    default:
      return attend.template operator()<512>();
  }
}

}  // namespace

void attend_decode(Device& device, const AttentionParams& params, DeviceList<WorkItem> items) {
  attend_mma<true>(device, params, items);
}

void attend_prefill(Device& device, const AttentionParams& params, DeviceList<WorkItem> items) {
  attend_mma<false>(device, params, items);
}

}  // namespace millrace::cuda
