#include "model/weight_source.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <string_view>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "formats/checkpoint.h"
#include "weights/random_weight.h"

namespace millrace {
namespace {

constexpr const char* kBodyPrefix = "model.";

bool are_equal_dense(const Weight& left, const Weight& right) {
  const auto* a = std::get_if<Dense>(&left.segments.front().layout);
  const auto* b = std::get_if<Dense>(&right.segments.front().layout);
  return a != nullptr && b != nullptr && a->dtype == b->dtype && a->values.text() == b->values.text();
}

class CheckpointSource final : public WeightSource {
 public:
  CheckpointSource(const Checkpoint& checkpoint, const ModelSpec& spec) : checkpoint_(checkpoint), spec_(spec) {
    for (std::string& name : checkpoint.names()) {
      // Older checkpoints store RoPE's frequencies, which the config gives too.
      if (!name.ends_with(".rotary_emb.inv_freq")) unused_.insert(std::move(name));
    }
    for (const HeadLayer& layer : spec.pooling.head) unused_.erase(layer.module + ".weight");
    stores_head_ = unused_.erase(kHeadName) > 0;
    if (!unused_.contains(kEmbeddingsName)) prefix_ = kBodyPrefix;
    splits_projections_ = unused_.contains(prefix_ + "layers.0.self_attn.q_proj.weight");
  }

  Weight matrix(const std::string& name, int rows, int cols) override {
    return checkpoint_.matrix(take(name), rows, cols);
  }

  std::vector<float> norm(const std::string& name, int size) override {
    std::vector<float> values = checkpoint_.vector(take(name), size);
    for (float& value : values) value += spec_.traits.norm_offset;
    return values;
  }

  std::vector<float> bias(const std::string& name, int size) override { return checkpoint_.vector(take(name), size); }

  // As in transformers, a stored head that differs from the embeddings wins over the config's word that they are tied.
  bool has_own_head() override {
    if (!spec_.tied_embeddings) return true;
    return stores_head_ && !are_equal_dense(matrix(kHeadName, spec_.vocab_size, spec_.hidden_size),
                                            matrix(kEmbeddingsName, spec_.vocab_size, spec_.hidden_size));
  }

  bool splits_projections() override { return splits_projections_; }

  void check_all_used() override {
    if (unused_.empty()) return;
    fail(
        "the checkpoint holds {} tensor(s), such as {}, that its config.json ({}, {} layers) has no place for. "
        "Check that the config belongs to these weights",
        unused_.size(), *unused_.begin(), spec_.family, spec_.layers);
  }

 private:
  std::string take(const std::string& name) {
    std::string stored = name == kHeadName ? name : prefix_ + name;
    const std::lock_guard lock(mutex_);
    unused_.erase(stored);
    return stored;
  }

  const Checkpoint& checkpoint_;
  const ModelSpec& spec_;
  std::string prefix_;
  bool stores_head_ = false;
  bool splits_projections_ = false;
  std::mutex mutex_;
  std::set<std::string> unused_;
};

uint64_t seed_of_name(std::string_view name) {
  uint64_t seed = 0;
  for (const char letter : name) seed = random_bits(seed, static_cast<uint8_t>(letter));
  return seed;
}

class DummySource final : public WeightSource {
 public:
  DummySource(const ModelSpec& spec, std::string quantization, DType dtype)
      : spec_(spec), quantization_(std::move(quantization)), dtype_(dtype) {}

  Weight matrix(const std::string& name, int rows, int cols) override {
    const std::string stored = name == kHeadName ? name : kBodyPrefix + name;
    const RandomFormat format =
        dummy_format(quantization_, dtype_, {stored, cols, spec_.layers, spec_.tied_embeddings});
    if (cols % column_multiple(format) != 0) {
      fail("{} cannot be {}: its {} columns are not a multiple of {}", stored, quantization_, cols,
           column_multiple(format));
    }
    return random_weight(format, rows, cols, seed_of_name(name));
  }

  std::vector<float> norm(const std::string& /*name*/, int size) override { return std::vector<float>(size, 1); }

  std::vector<float> bias(const std::string& name, int size) override {
    std::vector<float> values(size);
    decode_row(random_weight(RandomFormat::f32, 1, size, seed_of_name(name)), 0, values);
    return values;
  }

  bool has_own_head() override { return !spec_.tied_embeddings; }
  bool splits_projections() override { return false; }
  void check_all_used() override {}

 private:
  const ModelSpec& spec_;
  std::string quantization_;
  DType dtype_;
};

}  // namespace

std::unique_ptr<WeightSource> checkpoint_source(const Checkpoint& checkpoint, const ModelSpec& spec) {
  return std::make_unique<CheckpointSource>(checkpoint, spec);
}

std::unique_ptr<WeightSource> dummy_source(const ModelSpec& spec, std::string quantization, DType dtype) {
  return std::make_unique<DummySource>(spec, std::move(quantization), dtype);
}

}  // namespace millrace
