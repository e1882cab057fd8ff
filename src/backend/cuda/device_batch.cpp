#include "backend/cuda/device_batch.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <limits>

#include "backend/cuda/chain/chain_plan.h"
#include "backend/cuda/memory_plan.h"
#include "backend/cuda/rows/row_ops.h"
#include "base/arithmetic.h"

namespace millrace::cuda {
namespace {

// A larger step outlasts the launching of its kernels, so recording it would gain nothing.
constexpr int kMostRecordedRows = 256;

int recorded_rows(int rows) {
  if (rows <= 8) return static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows)));
  return round_up(rows, rows <= 64 ? 8 : 64);
}

}  // namespace

DeviceBatch::DeviceBatch(Device& device, const Mixers& mixers, const BatchLimits& limits)
    : device_(device),
      mixers_(mixers),
      limits_(limits),
      ids_(device.allocate(limits.tokens * sizeof(Token))),
      groups_(mixers.groups.size()) {
  check_delta_spec(mixers.delta);
  for (const AttentionSpec& spec : mixers.attention) kinds_.push_back(make_kind(spec));
}

DeviceBatch::Kind DeviceBatch::make_kind(const AttentionSpec& spec) const {
  if (spec.cache_dtype != DType::fp8 && spec.cache_dtype != device_.dtype()) {
    fail("a GPU that computes in {} cannot cache in {}", dtype_name(device_.dtype()), dtype_name(spec.cache_dtype));
  }
  const int pairs = spec.rope_pairs();
  Kind kind = {{device_.target(), spec, limits_},
               device_.allocate(spec.rope_frequencies.size() * pairs * sizeof(float)),
               device_.allocate(rope_turn_bytes(spec, limits_.tokens))};
  auto* turns = reinterpret_cast<float*>(kind.turn_memory.get());
  kind.rope = {turns, spec.query_growth != 0 ? turns + size_t{2} * pairs * limits_.tokens : nullptr, pairs};
  std::byte* to = kind.frequencies.get();
  for (const std::vector<float>& set : spec.rope_frequencies) {
    device_.upload(std::as_bytes(std::span(set)), to);
    to += set.size() * sizeof(float);
  }
  return kind;
}

BatchShape DeviceBatch::load(const BatchLayout& layout) {
  host_.tokens.assign(layout.tokens.begin(), layout.tokens.end());
  host_.output_rows.assign(layout.output_rows.begin(), layout.output_rows.end());
  host_.pages.assign(layout.pages.begin(), layout.pages.end());
  host_.positions.clear();
  host_.adapters.clear();
  for (const BatchSequence& sequence : layout.sequences) {
    for (int position = sequence.context - sequence.tokens; position < sequence.context; ++position) {
      host_.positions.push_back({position, sequence.rope_set});
    }
    host_.adapters.resize(host_.positions.size(), sequence.adapter);
  }
  const auto rows = static_cast<int>(layout.tokens.size());
  MILLRACE_CHECK(rows == std::ssize(host_.positions) && rows <= limits_.tokens);

  BatchShape shape = {rows, static_cast<int>(layout.output_rows.size()), std::ssize(layout.output_rows) == rows};
  delta_.load(device_.target(), layout, static_cast<int>(host_.pages.size()));
  host_.pages.insert(host_.pages.end(), layout.state_pages.begin(), layout.state_pages.end());
  bool recordable = shape.all_rows_output && rows <= kMostRecordedRows && delta_.is_recordable();
  for (size_t i = 0; i < groups_.size(); ++i) {
    AttentionPlan& plan = groups_[i].plan;
    kinds_[mixers_.groups[i]].planner.plan(layout, static_cast<int>(i), static_cast<int>(groups_.size()), host_.pages,
                                           plan);
    recordable = recordable && plan.prefill.empty() && plan.tiled.empty();
  }
  uint64_t launches = 0;
  if (recordable) {
    shape.rows = shape.output_rows = std::min(recorded_rows(rows), limits_.tokens);
    launches = pad_for_replay(shape.rows);
  }
  upload_plan();
  if (recordable) shape.replay_key = random_bits(launches, plan_identity_) | 1;
  for (size_t i = 0; i < kinds_.size(); ++i) {
    compute_rope_turns(device_, positions_, mixers_.attention[i],
                       reinterpret_cast<const float*>(kinds_[i].frequencies.get()), kinds_[i].rope);
  }
  return shape;
}

// Pads every list but the pages, which come last, and returns a hash of the sizes: they decide all addresses and grids.
uint64_t DeviceBatch::pad_for_replay(int rows) {
  host_.tokens.resize(rows);
  host_.positions.resize(rows);
  host_.adapters.resize(rows, -1);
  host_.output_rows.resize(rows);
  delta_.pad(rows);
  uint64_t hash = random_bits(0, rows);
  for (Group& group : groups_) {
    AttentionPlan& plan = group.plan;
    const size_t items = std::bit_ceil(std::max<size_t>(plan.decode.size(), 16));
    plan.slots.resize(rows);
    plan.merges.resize(rows);
    plan.decode.resize(items);
    plan.queries.resize(items);
    if (plan.partials > 0) plan.partials = static_cast<int>(items);
    hash = random_bits(hash, items + plan.partials * items);
  }
  return hash;
}

void DeviceBatch::upload_plan() {
  const auto for_each_list = [this](const auto& visit) {
    visit(host_.tokens, tokens_);
    visit(host_.positions, positions_);
    visit(host_.adapters, adapters_);
    visit(host_.output_rows, output_rows_);
    for (Group& group : groups_) {
      visit(group.plan.slots, group.slots);
      visit(group.plan.merges, group.merges);
      visit(group.plan.queries, group.queries);
      visit(group.plan.decode, group.decode);
      visit(group.plan.prefill, group.prefill);
      visit(group.plan.tiled, group.tiled);
      visit(group.plan.widened_pages, group.widened_pages);
    }
    visit(delta_.runs, delta_runs_);
    visit(delta_.stepped, stepped_);
    visit(delta_.chunked, chunked_);
    visit(host_.pages, pages_);
  };

  size_t bytes = 0;
  for_each_list([&](const auto& values, auto& /*list*/) { bytes += aligned_bytes(std::span(values).size_bytes()); });
  if (bytes > plan_capacity_) {
    static std::atomic<uint64_t> allocations = 0;
    check(cudaStreamSynchronize(device_.stream()), "running kernels");
    plan_ = device_.allocate(std::max<size_t>(2 * bytes, 2 << 20));
    plan_capacity_ = std::max<size_t>(2 * bytes, 2 << 20);
    plan_identity_ = ++allocations;
  }
  host_.packed.resize(bytes);
  size_t offset = 0;
  for_each_list([&]<typename T>(const std::vector<T>& values, DeviceList<T>& list) {
    std::ranges::copy(std::as_bytes(std::span(values)), host_.packed.data() + offset);
    list = {reinterpret_cast<const T*>(plan_.get() + offset), static_cast<int>(values.size())};
    offset += aligned_bytes(values.size() * sizeof(T));
  });
  device_.upload(host_.packed, plan_.get());
}

const Token* DeviceBatch::resolve_tokens(const Token* sampled) const {
  auto* ids = reinterpret_cast<Token*>(ids_.get());
  cuda::resolve_tokens(device_, tokens_.data, sampled, tokens_.size, ids);
  return ids;
}

size_t DeviceBatch::usual_scratch_bytes() const {
  return usual_mixer_scratch(device_.target(), mixers_, device_.dtype(), limits_);
}

void DeviceBatch::attend(const Attention& op) const {
  const Group& group = groups_.at(op.group);
  const AttentionSpec& spec = mixers_.of_group(op.group);
  MILLRACE_CHECK(op.qkv.rows == tokens_.size && op.out.rows == tokens_.size && op.qkv.dtype == device_.dtype());
  const AttentionScratch offsets =
      attention_scratch(spec, device_.dtype(), op.out.rows, group.plan.partials, group.widened_pages.size);
  std::byte* scratch = device_.scratch(offsets.end);
  const bool quantizes = op.out.dtype != device_.dtype();
  const AttentionParams params = {
      .qkv = op.qkv,
      .heads = spec.heads,
      .bundle_size = heads_in_bundle(spec.heads / spec.kv_heads),
      .window = spec.window == 0 ? std::numeric_limits<int>::max() / 2 : spec.window,
      .scale = spec.scale,
      .soft_cap = spec.soft_cap,
      .both_ways = spec.both_ways,
      .sinks = op.sinks,
      .prefetches_pages = takes_chains(device_.target(), op.qkv.rows),
      .layout = {spec.kv_heads, spec.head_dim, spec.cache_dtype},
      .cache = static_cast<std::byte*>(op.cache),
      .cache_pages = op.cache_pages,
      .page_stride = static_cast<uint32_t>(op.page_stride),
      .pages = pages_.data,
      .queries = group.queries.data,
      .whole = {quantizes ? scratch : op.out.data, device_.dtype(), op.out.rows, op.out.cols},
      .partials = {scratch + offsets.partials, device_.dtype(), group.plan.partials, op.out.cols},
      .partial_logs = reinterpret_cast<float*>(scratch + offsets.partial_logs)};

  write_cache(device_, params, op, kinds_[mixers_.groups[op.group]].rope, group.slots.data);
  AttentionParams in_16_bits = params;
  if (group.widened_pages.size > 0) {
    in_16_bits.layout.dtype = device_.dtype();
    in_16_bits.cache = scratch + offsets.widened;
    in_16_bits.cache_pages = group.widened_pages.size;
    in_16_bits.page_stride = static_cast<uint32_t>(in_16_bits.layout.bytes());
    widen_pages(device_, params, group.widened_pages, in_16_bits.cache);
  }
  (device_.target().kernels == Kernels::sm90 ? attend_sm90 : attend_sm80)(device_, in_16_bits, group.tiled);
  attend_prefill(device_, params, group.prefill);
  attend_decode(device_, params, group.decode);
  if (quantizes || group.plan.partials > 0) finish_attention(device_, params, group.merges.data, op.out);
}

void DeviceBatch::apply_delta_rule(const DeltaRule& op) const {
  MILLRACE_CHECK(op.out.rows == tokens_.size && op.out.dtype == device_.dtype());
  const DeltaParams params = {op, pages_.data,
                              reinterpret_cast<uint16_t*>(device_.scratch(delta_scratch(mixers_.delta, op.out.rows)))};
  DeltaLaunchPlan::WaveEnd done;
  for (const DeltaLaunchPlan::WaveEnd& end : delta_.waves) {
    convolve_heads(device_, params, {delta_runs_.data + done.runs, end.runs - done.runs});
    chunk_delta_rule(device_, params, {chunked_.data + done.chunked, end.chunked - done.chunked});
    step_delta_rule(device_, params, {stepped_.data + done.stepped, end.stepped - done.stepped});
    done = end;
  }
}

}  // namespace millrace::cuda
