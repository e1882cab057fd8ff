#include "plan/cost/deployment.h"

#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cuda/attention/attention_plan.h"
#include "backend/cuda/attention/page_layout.h"
#include "backend/cuda/memory_plan.h"
#include "base/arithmetic.h"
#include "engine/readout.h"
#include "engine/sizing.h"
#include "model/arena.h"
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
  const AttentionSpec& spec = deployment.spec.attention;
  const WeightTally& weights = deployment.weights;
  const int rows = round_up(limits.tokens, cuda::kScratchRowStep);
  const int widened_pages = cuda::AttentionPlanner(target, spec, limits).most_widened_pages();
  const bool converts_inputs = weights.fp8_inputs > 0 && target.kernels != cuda::Kernels::sm80;
  const uint64_t scratch = std::max({cuda::usual_attention_scratch(spec, dtype, limits, widened_pages),
                                     converts_inputs ? cuda::fp8_input_bytes(rows, weights.fp8_inputs) : 0,
                                     weights.panel_bytes + sizeof(uint16_t) * rows * weights.permuted_inputs});
  const uint64_t turns_and_ids = limits.tokens * (spec.head_dim * sizeof(float) + sizeof(Token));
  return round_up(scratch, cuda::kScratchGrowthBytes) + turns_and_ids;
}

}  // namespace

int64_t Deployment::pages_for(int length) const {
  int64_t pages = 0;
  for (const int window : spec.attention.windows) pages += group_pages(window, length, 1);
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
  AttentionSpec& attention = deployment.spec.attention;
  attention.cache_dtype = options.fp8_cache ? DType::fp8 : dtype;
  deployment.page_bytes = layer_page_bytes(attention, is_gpu) * spec.cache_slabs;
  cuda::Target target = hardware.target();
  target.deterministic = options.deterministic;
  deployment.has_hopper_attention = is_gpu && cuda::AttentionPlanner(target, attention, {}).has_hopper_kernel();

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
  };
  const Sizing sizing = size_engine(options, spec, {deployment.page_bytes, memory, reserve});
  deployment.scheduling = sizing.scheduling;
  deployment.wanted_context = sizing.wanted_context;
  // An engine refuses to start with less than the context that it was told to have.
  deployment.context = options.max_model_len > 0 && sizing.context < sizing.wanted_context ? 0 : sizing.context;
  return deployment;
}

}  // namespace millrace
