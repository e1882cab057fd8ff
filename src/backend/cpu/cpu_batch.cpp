#include "backend/cpu/cpu_batch.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace millrace::cpu {
namespace {

constexpr int kTileQueries = 24;

template <typename T>
T* at_least(std::vector<T>& memory, size_t count) {
  if (memory.size() < count) memory.resize(count);
  return memory.data();
}

float* row_of(const Tensor& tensor, int row) { return static_cast<float*>(tensor.slice(row, 1).data); }

}  // namespace

CpuBatch::CpuBatch(const AttentionSpec& spec, const BatchLimits& limits, const Kernels& kernels, ThreadPool& pool)
    : HostBatch(spec, limits),
      kernels_(kernels),
      pool_(pool),
      page_(spec.cache_dtype, spec.head_dim),
      scratch_(pool.size()) {}

BatchShape CpuBatch::load(const BatchLayout& layout) {
  const BatchShape shape = HostBatch::load(layout);
  const int pairs = page_.head_dim / 2;
  rotations_.resize(rows().size() * page_.head_dim);
  pool_.parallel_for(shape.rows, [&](int64_t row, int /*thread*/) {
    const std::vector<float>& frequencies = spec().rope_frequencies[sequences()[rows()[row].sequence].rope_set];
    float* out = &rotations_[row * page_.head_dim];
    for (int d = 0; d < pairs; ++d) {
      const float angle = static_cast<float>(rows()[row].position) * frequencies[d];
      out[d] = std::cos(angle) * spec().rope_scale;
      out[pairs + d] = std::sin(angle) * spec().rope_scale;
    }
  });

  const int tile_rows = std::max(1, kTileQueries * spec().kv_heads / spec().heads);
  runs_.clear();
  tiles_.clear();
  for (int row = 0; row < shape.rows; ++row) {
    const bool opens = row == sequences()[rows()[row].sequence].first_row;
    if (opens || rows()[row].position % kPageTokens == 0) runs_.push_back({row, 0});
    if (opens || tiles_.back().count == tile_rows) tiles_.push_back({row, 0});
    ++runs_.back().count;
    ++tiles_.back().count;
  }
  std::ranges::sort(tiles_, std::ranges::greater(),
                    [&](RowRange tile) { return int64_t{tile.count} * (rows()[tile.first].position + tile.count); });
  return shape;
}

std::byte* CpuBatch::head_page(const Attention& op, int32_t page, int kv_head) const {
  MILLRACE_CHECK(page >= 0 && page < op.cache_pages);
  return static_cast<std::byte*>(op.cache) + (static_cast<size_t>(page) * spec().kv_heads + kv_head) * page_.bytes;
}

void CpuBatch::cache_row(const Attention& op, int row, int kv_head) const {
  const int dim = page_.head_dim;
  const Row& at = rows()[row];
  float* key = row_of(op.qkv, row) + (spec().heads + kv_head) * dim;
  if (op.k_norm != nullptr) kernels_.rms_norm(key, op.k_norm, dim, op.epsilon, key);
  const float* cosines = &rotations_[static_cast<size_t>(row) * dim];
  kernels_.rotate(key, cosines, cosines + dim / 2, dim / 2);
  std::byte* data = head_page(op, pages(at.sequence, op.group)[at.position / kPageTokens], kv_head);
  kernels_.write_cache(page_, data, at.position % kPageTokens, key, key + spec().kv_heads * dim);
}

void CpuBatch::attend_tile(const Attention& op, RowRange range, int kv_head, Scratch& scratch) const {
  const int dim = page_.head_dim;
  const int heads = spec().heads / spec().kv_heads;
  const int count = range.count * heads;
  const auto column = [&](int query) { return (kv_head * heads + query % heads) * dim; };
  float* queries = at_least(scratch.queries, count * dim);
  for (int i = 0; i < count; ++i) {
    const int row = range.first + i / heads;
    float* query = queries + i * dim;
    std::copy_n(row_of(op.qkv, row) + column(i), dim, query);
    if (op.q_norm != nullptr) kernels_.rms_norm(query, op.q_norm, dim, op.epsilon, query);
    const float* cosines = &rotations_[static_cast<size_t>(row) * dim];
    kernels_.rotate(query, cosines, cosines + dim / 2, dim / 2);
  }

  const Row& at = rows()[range.first];
  const int first_page = first_key(at.position, op.group) / kPageTokens;
  const int page_count = ceil_div(at.position + range.count, kPageTokens) - first_page;
  const auto table = pages(at.sequence, op.group).subspan(first_page, page_count);
  std::ranges::transform(table, at_least(scratch.pages, page_count),
                         [&](int32_t page) { return head_page(op, page, kv_head); });
  AttentionTile tile{.page = page_,
                     .pages = scratch.pages.data(),
                     .page_count = page_count,
                     .first_position = at.position - first_page * kPageTokens,
                     .tokens = range.count,
                     .heads = heads,
                     .window = spec().windows[op.group],
                     .scale = spec().scale,
                     .soft_cap = spec().soft_cap,
                     .queries = queries,
                     .totals = at_least(scratch.totals, count),
                     .out = at_least(scratch.out, count * page_.padded_dim)};
  tile.scores = at_least(scratch.scores, static_cast<size_t>(count + 2) * tile.score_stride());
  kernels_.attend(tile);
  for (int i = 0; i < count; ++i) {
    std::copy_n(tile.out + i * page_.padded_dim, dim, row_of(op.out, range.first + i / heads) + column(i));
  }
}

void CpuBatch::attend(const Attention& op) const {
  MILLRACE_CHECK(op.qkv.dtype == DType::f32 && op.out.dtype == DType::f32);
  const int kv_heads = spec().kv_heads;
  pool_.parallel_for(std::ssize(runs_) * kv_heads, [&](int64_t task, int /*thread*/) {
    const RowRange run = runs_[task / kv_heads];
    for (int row = run.first; row < run.first + run.count; ++row) cache_row(op, row, task % kv_heads);
  });
  // Head by head, so that a head's keys and values stay in the cache from one tile to the next.
  pool_.parallel_for(std::ssize(tiles_) * kv_heads, [&](int64_t task, int thread) {
    attend_tile(op, tiles_[task % tiles_.size()], task / tiles_.size(), scratch_[thread]);
  });
}

}  // namespace millrace::cpu
