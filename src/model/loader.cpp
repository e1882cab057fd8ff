#include "model/loader.h"

#include <future>
#include <map>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/thread_pool.h"
#include "formats/checkpoint.h"
#include "model/adapter.h"
#include "model/projections.h"
#include "model/quantization_plan.h"
#include "model/weight_source.h"

namespace millrace {
namespace {

using LayerMatrices = std::map<std::string, Weight>;  // By module name.

// Activation-aware quantisers move scales between a matrix and whatever feeds it, which a saved adapter cannot know.
void warn_if_rescaled(const Checkpoint& checkpoint) {
  if (checkpoint.quantization() != "awq" && !checkpoint.config().contains("millrace_calibration")) return;
  log_warning(
      "this checkpoint's matrices were rescaled when they were quantised. An adapter gives the right results "
      "only if it was trained on this checkpoint, and not on the original model");
}

class Loader {
 public:
  Loader(const Checkpoint& checkpoint, const ModelSpec& spec, Backend& backend, const ModelOptions& options)
      : spec_(spec),
        stored_spec_(spec),
        backend_(backend),
        plan_(plan_quantization(options.quantization, checkpoint.quantization(), options.dummy_weights)),
        pool_(options.threads) {
    for (const std::filesystem::path& folder : options.adapters) {
      adapters_.push_back(read_adapter(folder, spec, static_cast<int>(adapters_.size())));
    }
    if (!adapters_.empty()) warn_if_rescaled(checkpoint);
    const DType dummy_dtype = backend.info().is_gpu ? backend.activation_dtype() : spec.checkpoint_dtype;
    source_ = options.dummy_weights ? dummy_source(spec, plan_.at_load ? "none" : plan_.name, dummy_dtype)
                                    : checkpoint_source(checkpoint, spec);
    if (source_->splits_projections()) stored_spec_.traits.fused_projections = false;
  }

  PackedModel load() && {
    Progress progress("Loading weights", spec_.layers, "layers");
    model_.quantization = plan_.name;
    model_.has_adapters = !adapters_.empty();
    pack_vocabulary();

    const auto start_reading = [this](int layer) { return std::async(std::launch::async, &Loader::read, this, layer); };
    std::future<LayerMatrices> next = start_reading(0);
    for (int layer = 0; layer < spec_.layers; ++layer) {
      const LayerMatrices matrices = next.get();
      if (layer + 1 < spec_.layers) next = start_reading(layer + 1);
      model_.layers.push_back(pack_layer(layer, matrices));
      progress.advance();
    }
    model_.final_norm = upload(source_->norm("norm.weight", spec_.hidden_size));
    source_->check_all_used();
    return std::move(model_);
  }

 private:
  // Unpacking a file's layout and quantising take the host's time, so they run while the previous layer is packed.
  LayerMatrices read(int layer) {
    const std::vector<Module> modules = layer_modules(stored_spec_, layer);
    std::vector<Weight> weights(modules.size());
    pool_.parallel_for(std::ssize(modules), [&](int64_t i, int /*thread*/) {
      weights[i] = source_->matrix(modules[i].name + ".weight", modules[i].rows, modules[i].cols);
    });
    LayerMatrices matrices;
    for (size_t i = 0; i < modules.size(); ++i) {
      matrices[modules[i].name] = quantized(std::move(weights[i]), modules[i].name + ".weight", plan_.at_load);
    }
    return matrices;
  }

  // FP8 is left to Backend::pack.
  Weight quantized(Weight weight, const std::string& name, std::optional<Quantization> format) {
    if (!format) return weight;
    if (!std::holds_alternative<Dense>(weight.segments.front().layout)) {
      fail("--quantization {} needs 16-bit weights, but {} is already quantised. Leave the flag out", plan_.name, name);
    }
    return format == Quantization::fp8 ? weight : quantize(weight, *format, pool_, name);
  }

  // The tables stay as they are under fp8 and int4, as in published checkpoints. GGUF's recipes quantise them too,
  // but keep the head finer than the rest.
  void pack_vocabulary() {
    const bool own_head = spec_.has_head && source_->has_own_head();
    const bool as_gguf = plan_.at_load == Quantization::q8_0 || plan_.at_load == Quantization::q4_0;
    const auto pack_table = [&](const char* name, bool is_head, bool lookup) {
      std::optional<Quantization> format;
      if (as_gguf) format = is_head ? Quantization::q8_0 : *plan_.at_load;
      const Weight table = quantized(source_->matrix(name, spec_.vocab_size, spec_.hidden_size), name, format);
      return pack({&table, 1}, {.lookup = lookup});
    };
    model_.embeddings = pack_table(kEmbeddingsName, !own_head, true);
    if (own_head) model_.head = pack_table(kHeadName, true, false);
  }

  PackedLayer pack_layer(int index, const LayerMatrices& matrices) {
    const auto norm = [&](const std::string& name, int size) {
      return upload(source_->norm(layer_prefix(index) + name + ".weight", size));
    };
    PackedLayer layer;
    layer.qkv = pack_projection(index, Projection::qkv, matrices, spec_.traits.qkv_bias);
    layer.attention_output = pack_projection(index, Projection::attention_output, matrices, spec_.traits.output_bias);
    layer.gate_up = pack_projection(index, Projection::gate_up, matrices, false);
    layer.down = pack_projection(index, Projection::down, matrices, false);

    layer.attention_norm = norm("input_layernorm", spec_.hidden_size);
    if (spec_.traits.post_norms) {
      layer.attention_post_norm = norm("post_attention_layernorm", spec_.hidden_size);
      layer.mlp_norm = norm("pre_feedforward_layernorm", spec_.hidden_size);
      layer.mlp_post_norm = norm("post_feedforward_layernorm", spec_.hidden_size);
    } else {
      layer.mlp_norm = norm("post_attention_layernorm", spec_.hidden_size);
    }
    if (spec_.traits.head_norms) {
      layer.q_norm = norm("self_attn.q_norm", spec_.attention.head_dim);
      layer.k_norm = norm("self_attn.k_norm", spec_.attention.head_dim);
    }
    return layer;
  }

  PackedProjection pack_projection(int layer, Projection projection, const LayerMatrices& matrices, bool has_bias) {
    std::vector<Weight> parts;
    std::vector<float> biases;
    for (const Module& module : projection_modules(stored_spec_, layer, projection)) {
      parts.push_back(matrices.at(module.name));
      if (!has_bias) continue;
      const std::vector<float> bias = source_->bias(module.name + ".bias", module.rows);
      biases.insert(biases.end(), bias.begin(), bias.end());
    }

    PackOptions options = {.quantize_fp8 = plan_.at_load == Quantization::fp8};
    if (projection == Projection::gate_up && !model_.has_adapters) {
      options.gate = spec_.activation;
      const int rows = spec_.intermediate_size;
      if (parts.size() == 1) parts = {slice_rows(parts[0], 0, rows), slice_rows(parts[0], rows, rows)};
    }
    PackedProjection packed;
    packed.weight = pack(parts, options);
    if (has_bias) packed.bias = upload(biases);
    packed.lora = pack_adapters(layer, projection);
    return packed;
  }

  std::unique_ptr<PackedLora> pack_adapters(int layer, Projection projection) {
    std::vector<LoraMatrix> matrices;
    for (Adapter& adapter : adapters_) {
      for (const Module& module : projection_modules(spec_, layer, projection)) {
        if (auto entry = adapter.extract(module.name)) matrices.push_back(std::move(entry.mapped()));
      }
    }
    return matrices.empty() ? nullptr : backend_.pack_lora(matrices);
  }

  std::unique_ptr<PackedWeight> pack(std::span<const Weight> parts, const PackOptions& options) {
    std::unique_ptr<PackedWeight> packed = backend_.pack(parts, options);
    model_.bytes += packed->bytes;
    return packed;
  }

  DeviceVector upload(const std::vector<float>& values) {
    model_.bytes += sizeof(float) * values.size();
    return DeviceVector::of(values, backend_);
  }

  const ModelSpec& spec_;
  ModelSpec stored_spec_;  // The same, with the projections as this checkpoint holds them.
  Backend& backend_;
  const QuantizationPlan plan_;
  ThreadPool pool_;
  std::unique_ptr<WeightSource> source_;
  std::vector<Adapter> adapters_;
  PackedModel model_;
};

}  // namespace

PackedModel load_weights(const Checkpoint& checkpoint, const ModelSpec& spec, Backend& backend,
                         const ModelOptions& options) {
  return Loader(checkpoint, spec, backend, options).load();
}

}  // namespace millrace
