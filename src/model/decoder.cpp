// A decoder as a Model: it owns what the forward pass works on.
#include <utility>

#include "base/error.h"
#include "model/arena.h"
#include "model/forward.h"
#include "model/loader.h"
#include "model/model.h"

namespace millrace {
namespace {

class Decoder final : public Model {
 public:
  Decoder(const Checkpoint& checkpoint, ModelSpec spec, Backend& backend, const ModelOptions& options)
      : backend_(backend), spec_(std::move(spec)) {
    spec_.attention.cache_dtype = options.cache_dtype;
    cache_.page_bytes = backend.page_bytes(spec_.attention);
    weights_ = load_weights(checkpoint, spec_, backend, options);
  }

  const ModelSpec& spec() const override { return spec_; }
  const std::string& quantization() const override { return weights_.quantization; }
  size_t weight_bytes() const override { return weights_.bytes; }
  size_t page_bytes() const override { return cache_.page_bytes * spec_.cache_slabs; }

  void reserve(const BatchLimits& limits) override {
    MILLRACE_CHECK(batch_ == nullptr);
    batch_ = backend_.make_batch(spec_.attention, limits);
    const ArenaPlan plan(spec_, backend_.activation_dtype(), limits.tokens, weights_.has_adapters);
    arena_memory_ = backend_.allocate(plan.bytes());
    arena_ = plan.place(arena_memory_.get());
  }

  void allocate_cache(int pages) override {
    MILLRACE_CHECK(pages > 0 && cache_.pages == 0);
    cache_.memory = backend_.allocate(page_bytes() * pages);
    cache_.pages = pages;
  }

  void copy_pages(std::span<const Backend::PageCopy> copies) override {
    if (copies.empty()) return;
    backend_.copy_pages(cache_.memory.get(), spec_.cache_slabs, cache_.pages, cache_.page_bytes, copies);
  }

  Tensor forward(const BatchLayout& layout, const Token* sampled) override {
    MILLRACE_CHECK(batch_ != nullptr && cache_.pages > 0);
    const BatchShape shape = batch_->load(layout);
    ForwardPass pass(backend_, spec_, weights_, cache_, arena_, *batch_, shape);
    backend_.replay(shape.replay_key, [&] { pass.run(sampled); });
    return pass.result().slice(0, static_cast<int>(layout.output_rows.size()));
  }

  void logits(Tensor hidden, Tensor out) override {
    MILLRACE_CHECK(spec_.has_head);
    backend_.linear({.in = hidden, .weight = (weights_.head ? weights_.head : weights_.embeddings).get(), .out = out});
  }

 private:
  Backend& backend_;
  ModelSpec spec_;
  PackedModel weights_;
  std::unique_ptr<Batch> batch_;
  Buffer arena_memory_;
  Arena arena_;
  KvCache cache_;
};

}  // namespace

std::unique_ptr<Model> load_decoder(const Checkpoint& checkpoint, ModelSpec spec, Backend& backend,
                                    const ModelOptions& options) {
  return std::make_unique<Decoder>(checkpoint, std::move(spec), backend, options);
}

}  // namespace millrace
