#include "plan/cost/deployment.h"

#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cuda/attention/attention_plan.h"
#include "backend/cuda/attention/page_layout.h"
#include "backend/cuda/delta/delta_launch_plan.h"
#include "backend/cuda/experts/expert_plan.h"
#include "backend/cuda/memory_plan.h"
#include "base/arithmetic.h"
#include "engine/readout.h"
#include "engine/sizing.h"
#include "model/arena.h"
#include "model/cache_layout.h"
#include "scheduler/page_tables.h"

namespace millrace {
namespace {

uint64_t layer_page_bytes(const AttentionSpec& spec, bool is_gpu) {
  return is_gpu ? cuda::PageLayout{spec.kv_heads, spec.head_dim, spec.cache_dtype}.bytes()
                : cpu::HeadPage(spec.cache_dtype, spec.head_dim).bytes * spec.kv_heads;
}

// What Backend::make_batch takes on a GPU.
uint64_t gpu_batch_bytes(const Deployment& deployment, const cuda::Target& target, DType dtype,
                         const BatchLimits& limits) {
  const Mixers& mixers = deployment.spec.mixers;
  const WeightTally& weights = deployment.weights;
  const int rows = round_up(limits.tokens, cuda::kScratchRowStep);
  const auto narrowed = [&](int inputs) { return inputs > 0 ? cuda::narrowed_bytes(rows, inputs) : 0; };
  const uint64_t scratch = std::max(
      {deployment.spec.encoder ? 0 : cuda::usual_mixer_scratch(target, mixers, dtype, limits),
       target.kernels == cuda::Kernels::sm80 ? 0 : narrowed(weights.fp8_inputs),
       weights.panel_bytes + sizeof(uint16_t) * rows * weights.permuted_inputs + narrowed(weights.int8_inputs)});
  uint64_t turns_and_ids = limits.tokens * sizeof(Token);
  for (const AttentionSpec& kind : mixers.attention) turns_and_ids += cuda::rope_turn_bytes(kind, limits.tokens);
  return round_up(scratch, cuda::kScratchGrowthBytes) + turns_and_ids;
}

}  // namespace

int64_t Deployment::pages_for(int length) const {
  int64_t pages = scheduling.state_pages;
  for (const int window : scheduling.windows) pages += group_pages(window, length, 1);
  return pages;
}

Deployment deploy(const ModelSpec& spec, const WeightTally& weights, const Hardware& hardware,
                  const EngineOptions& options) {
  const bool is_gpu = hardware.is_gpu;
  const DType dtype = choose_dtype(options, spec, is_gpu);
  if (is_gpu && dtype == DType::f32) fail("--dtype float32 runs on the CPU only");
  if (options.max_model_len > spec.max_context) {
    fail("--max-model-len is {}, but the model's context is {} tokens", options.max_model_len, spec.max_context);
  }

  Deployment deployment{.spec = spec, .weights = weights, .dtype = dtype};
  deployment.spec.set_cache_dtype(options.fp8_cache ? DType::fp8 : dtype);
  const CacheLayout cache(deployment.spec, [&](const AttentionSpec& kind) { return layer_page_bytes(kind, is_gpu); });
  deployment.page_bytes = cache.page_bytes();
  cuda::Target target = hardware.target();
  target.deterministic = options.deterministic;
  if (is_gpu) cuda::check_delta_spec(spec.mixers.delta);
  for (const AttentionSpec& kind : deployment.spec.mixers.attention)
    deployment.has_tiled_attention.push_back(is_gpu && !spec.encoder &&
                                             cuda::AttentionPlanner(target, kind, {}).has_tiled_kernel());

  deployment.working_bytes = hardware.driver_bytes + weights.staging_bytes;
  const auto memory = [&] {
    const uint64_t total = hardware.card.memory_bytes;
    const uint64_t used = weights.bytes + deployment.working_bytes;
    return MemoryState{is_gpu, total, total - std::min(total, used + weights.rounding_bytes), used};
  };
  const auto reserve = [&](const BatchLimits& limits, int logit_rows) {
    const Readout::Sizes readout = Readout::sizes(spec, limits, logit_rows);
    const uint64_t mirrored = readout.tokens + readout.scores;
    deployment.working_bytes = hardware.driver_bytes + readout.scratch + mirrored +
                               ArenaPlan(spec, is_gpu ? dtype : DType::f32, limits.tokens, false).bytes() +
                               (is_gpu ? gpu_batch_bytes(deployment, target, dtype, limits) : mirrored);
    if (is_gpu && spec.experts.count > 0)
      deployment.working_bytes += cuda::ExpertWorkspace(spec.experts, spec.hidden_size, limits.tokens).end;
  };
  const Sizing sizing = size_engine(options, spec, {deployment.page_bytes, cache.state_pages(), memory, reserve});
  deployment.scheduling = sizing.scheduling;
  deployment.wanted_context = sizing.wanted_context;
  // An engine refuses to start with less than the context that it was told to have.
  deployment.context = options.max_model_len > 0 && sizing.context < sizing.wanted_context ? 0 : sizing.context;
  return deployment;
}

}  // namespace millrace
