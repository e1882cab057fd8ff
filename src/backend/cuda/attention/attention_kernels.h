// The kernels that one attention op is made of, and what they share.
#pragma once

#include "backend/cuda/attention/attention_plan.h"
#include "backend/cuda/attention/page_layout.h"
#include "backend/cuda/device/device.h"

namespace millrace::cuda {

struct RowPosition {
  int32_t position = 0;
  int32_t rope_set = 0;
};

struct AttentionParams {
  Tensor qkv;
  int heads = 0;
  int bundle_size = 0;  // heads_in_bundle()
  int window = 0;       // Larger than any position, for none.
  float scale = 0;
  float soft_cap = 0;
  bool both_ways = false;
  const float* sinks = nullptr;
  bool prefetches_pages = false;  // For a lone row, whose warps start long before the cache is written.

  PageLayout layout;
  std::byte* cache = nullptr;
  int cache_pages = 0;
  uint32_t page_stride = 0;
  const int32_t* pages = nullptr;
  const Query* queries = nullptr;

  Tensor whole;                   // [rows, heads * head_dim] in 16 bits: results that need no merging.
  Tensor partials;                // [partials, heads * head_dim] likewise, each normalised by itself,
  float* partial_logs = nullptr;  // [partials, heads]: and the base-2 logarithm of each one's total weight.

  constexpr int group_size() const { return heads / layout.kv_heads; }

  constexpr std::byte* page(int number) const { return cache + uint64_t{page_stride} * static_cast<uint32_t>(number); }

  // The 16-bit result of one head of a query.
  constexpr uint16_t* result(const Query& query, int head) const {
    const size_t row = query.partial < 0 ? query.row : query.partial;
    return static_cast<uint16_t*>(query.partial < 0 ? whole.data : partials.data) +
           (row * heads + head) * layout.head_dim;
  }
};

// What RoPE does to each row of a step.
struct RopeTurns {
  float* turns = nullptr;          // [rows, cosines and sines, pairs]
  float* query_factors = nullptr;  // [rows], or null if they are all 1.
  int pairs = 0;
};

// Once a step. `frequencies` are the spec's, on the device.
void compute_rope_turns(Device& device, DeviceList<RowPosition> rows, const AttentionSpec& spec,
                        const float* frequencies, const RopeTurns& out);

// Norms and turns the queries in place, and the keys on their way into the cache.
void write_cache(Device& device, const AttentionParams& params, const Attention& op, const RopeTurns& rope,
                 const CacheSlot* slots);

// Writes fp8 pages to `to`, one after another, in the activations' type.
void widen_pages(Device& device, const AttentionParams& params, DeviceList<int32_t> pages, std::byte* to);

void attend_decode(Device& device, const AttentionParams& params, DeviceList<WorkItem> items);
void attend_prefill(Device& device, const AttentionParams& params, DeviceList<WorkItem> items);
void attend_sm80(Device& device, const AttentionParams& params, DeviceList<WorkItem> items);
void attend_sm90(Device& device, const AttentionParams& params, DeviceList<WorkItem> items);

// Merges the rows that have partial results into `out`, and moves the others there unless `out` is `whole`.
void finish_attention(Device& device, const AttentionParams& params, const RowRange* merges, Tensor out);

}  // namespace millrace::cuda
