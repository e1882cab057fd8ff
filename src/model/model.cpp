#include "model/model.h"

#include <utility>

#include "base/error.h"
#include "model/arena.h"
#include "model/forward.h"
#include "model/loader.h"

namespace millrace {

struct Model::State {
  Backend& backend;
  ModelSpec spec;
  PackedModel weights = {};
  std::unique_ptr<Batch> batch = {};
  Buffer arena_memory = {};
  Arena arena = {};
  KvCache cache = {};
};

Model::Model(const Checkpoint& checkpoint, ModelSpec spec, Backend& backend, const ModelOptions& options)
    : state_(std::make_unique<State>(State{backend, std::move(spec)})) {
  state_->spec.attention.cache_dtype = options.cache_dtype;
  state_->cache.page_bytes = backend.page_bytes(state_->spec.attention);
  state_->weights = load_weights(checkpoint, state_->spec, backend, options);
}

Model::~Model() = default;

const ModelSpec& Model::spec() const { return state_->spec; }
const std::string& Model::quantization() const { return state_->weights.quantization; }
size_t Model::weight_bytes() const { return state_->weights.bytes; }
size_t Model::page_bytes() const { return state_->cache.page_bytes * state_->spec.cache_slabs; }

void Model::reserve(const BatchLimits& limits) {
  State& state = *state_;
  MILLRACE_CHECK(state.batch == nullptr);
  state.batch = state.backend.make_batch(state.spec.attention, limits);
  const ArenaPlan plan(state.spec, state.backend.activation_dtype(), limits.tokens, state.weights.has_adapters);
  state.arena_memory = state.backend.allocate(plan.bytes());
  state.arena = plan.place(state.arena_memory.get());
}

void Model::allocate_cache(int pages) {
  MILLRACE_CHECK(pages > 0 && state_->cache.pages == 0);
  state_->cache.memory = state_->backend.allocate(page_bytes() * pages);
  state_->cache.pages = pages;
}

void Model::copy_pages(std::span<const Backend::PageCopy> copies) {
  if (copies.empty()) return;
  const KvCache& cache = state_->cache;
  state_->backend.copy_pages(cache.memory.get(), state_->spec.cache_slabs, cache.pages, cache.page_bytes, copies);
}

Tensor Model::forward(const BatchLayout& layout, const Token* sampled) {
  State& state = *state_;
  MILLRACE_CHECK(state.batch != nullptr && state.cache.pages > 0);
  const BatchShape shape = state.batch->load(layout);
  ForwardPass pass(state.backend, state.spec, state.weights, state.cache, state.arena, *state.batch, shape);
  state.backend.replay(shape.replay_key, [&] { pass.run(sampled); });
  return pass.result().slice(0, static_cast<int>(layout.output_rows.size()));
}

void Model::logits(Tensor hidden, Tensor out) {
  MILLRACE_CHECK(state_->spec.has_head);
  const PackedModel& weights = state_->weights;
  state_->backend.linear(
      {.in = hidden, .weight = weights.head ? weights.head.get() : weights.embeddings.get(), .out = out});
}

}  // namespace millrace
