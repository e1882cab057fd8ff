#include "plan/cost/extrapolation.h"

#include "base/thread_pool.h"
#include "formats/checkpoint.h"
#include "hub/hub.h"
#include "plan/cost/timing.h"

namespace millrace {
namespace {

// Only ratios matter, so a middling card stands in for one that the catalogue lacks.
Hardware hardware_of(const Engine& engine) {
  const int threads = engine.options().threads;
  if (!engine.info().is_gpu) return cpu_hardware(threads > 0 ? threads : default_thread_count(), 0);
  const Card* card = find_card(engine.info().device);
  return gpu_hardware(card != nullptr ? *card : *find_card("rtx-4090"));
}

}  // namespace

double time_ratio(const Engine& engine, const JobShape& sample, const JobShape& job) {
  const EngineInfo& info = engine.info();
  EngineOptions options = engine.options();
  options.max_num_seqs = info.max_num_seqs;
  options.max_num_batched_tokens = info.max_num_batched_tokens;
  Candidate model{.name = options.model,
                  .path = resolve_model(options.model, {options.revision, !options.dummy_weights})};
  const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(model.path, 1);
  model.spec = read_model_spec(*checkpoint);
  model.stored = checkpoint->quantization();
  if (model.stored == "exl2") options.dummy_weights = true;  // Its config need not state its width; any will do here.

  const Hardware hardware = hardware_of(engine);
  Deployment deployment =
      deploy(model.spec, tally_weights(model.spec, matrix_formats(model, options), info.is_gpu), hardware, options);
  if (!info.is_encoder) deployment.scheduling.pages = static_cast<int>(info.cache_bytes / deployment.page_bytes);
  return Effort(job, deployment, hardware).seconds(hardware.usual) /
         Effort(sample, deployment, hardware).seconds(hardware.usual);
}

}  // namespace millrace
