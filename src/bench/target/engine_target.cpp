#include "bench/target/engine_target.h"

#include <mutex>
#include <unordered_map>
#include <utility>

#include "base/json.h"
#include "bench/gpu_meter.h"
#include "engine/engine.h"
#include "engine/runtime.h"
#include "formats/checkpoint.h"
#include "model/model_spec.h"
#include "text/text_model.h"

namespace millrace {
namespace {

class EngineTarget : public Target {
 public:
  explicit EngineTarget(const EngineOptions& options) : engine_(options) {
    const EngineInfo& engine = engine_.info();
    info_ = {.device = engine.device,
             .dtype = std::string(dtype_name(engine.dtype)),
             .quantization = engine.quantization,
             .cache_dtype = std::string(dtype_name(engine.cache_dtype)),
             .is_cpu = !engine.is_gpu,
             .token_count = engine.vocab_size,
             .max_model_len = engine.max_model_len,
             .max_num_seqs = engine.max_num_seqs,
             .max_num_batched_tokens = engine.max_num_batched_tokens,
             .weight_bytes = engine.weight_bytes,
             .cache_bytes = engine.cache_bytes,
             .cache_tokens = engine.cache_tokens,
             .load_seconds = engine.load_seconds};
    info_.generates = engine.can_generate;
    if (!engine.is_gpu) return;
    meter_.emplace(options.device.starts_with("cuda:") ? std::stoi(options.device.substr(5)) : 0);
    if (!engine.can_generate) return;
    const auto checkpoint = open_checkpoint(fetch_model(options));
    info_.roofline = roofline_of(read_model_spec(*checkpoint), engine);
  }

  const TargetInfo& info() const override { return info_; }

  TargetCounters counters() const override {
    const EngineStats stats = engine_.stats();
    return {stats.steps, stats.preemptions, stats.peak_memory_bytes, meter_ ? meter_->joules() : std::nullopt,
            meter_ ? meter_->busy_seconds() : std::nullopt};
  }

  void send(BenchPrompt prompt, Trace& trace, std::function<void()> done) override {
    Generate task;
    task.sampling.temperature = 0;
    task.max_tokens = prompt.output_len;
    task.ignore_eos = true;
    task.stream = true;
    try {
      Request request{.prompt = prompt.body != nullptr ? encode(*prompt.body) : std::move(prompt.tokens),
                      .task = std::move(task)};
      if (!engine_.info().can_generate) request.task = Embed{engine_.info().pooling.pooling.value_or(Pooling::mean)};
      trace.prompt_tokens = static_cast<int>(request.prompt.size());
      const auto sink = [this, &trace, done](const Event& event) { record(event, trace, done); };
      const std::lock_guard lock(mutex_);
      in_flight_.emplace(&trace, engine_.submit(std::move(request), sink));
    } catch (const Error& error) {
      trace.error = error.what();
      done();
    }
  }

  void cancel_all() override {
    std::unique_lock lock(mutex_);
    const auto requests = in_flight_;
    lock.unlock();
    for (const auto& [trace, id] : requests) engine_.cancel(id);
  }

 private:
  std::vector<Token> encode(const Json& body) const {
    const std::shared_ptr<const TextModel> text = engine_.text();
    if (!text) fail("a data set needs the model's tokenizer, and {} has none", engine_.options().model);
    if (body.contains("prompt")) return text->encode_prompt(body["prompt"].get_ref<const std::string&>());
    return text->encode_chat(body["messages"], {.tools = body.contains("tools") ? &body["tools"] : nullptr});
  }

  // Runs for every token, on the engine's output thread: one reading of the clock and one append.
  void record(const Event& event, Trace& trace, const std::function<void()>& done) {
    if (const int tokens = event.embedding.empty() ? static_cast<int>(event.tokens.size()) : 1; tokens > 0) {
      trace.arrivals.push_back({BenchClock::now(), tokens});
      trace.output_tokens += tokens;
    }
    trace.cached_tokens = std::max(trace.cached_tokens.value_or(0), event.cached_tokens);
    if (event.finish == FinishReason::none) return;
    if (event.error) trace.error = event.error->what();
    if (event.finish == FinishReason::cancelled) trace.error = "cancelled";
    {
      const std::lock_guard lock(mutex_);
      in_flight_.erase(&trace);
    }
    done();
  }

  std::mutex mutex_;
  std::unordered_map<const Trace*, RequestId> in_flight_;
  TargetInfo info_;
  std::optional<GpuMeter> meter_;
  Engine engine_;  // Last, so that it stops calling `record` before the rest goes.
};

}  // namespace

std::unique_ptr<Target> make_engine_target(const EngineOptions& options) {
  return std::make_unique<EngineTarget>(options);
}

}  // namespace millrace
