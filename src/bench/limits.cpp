#include "bench/limits.h"

#include <algorithm>

#include "base/json.h"
#include "catalogue/cards.h"
#include "engine/engine.h"
#include "model/model_spec.h"
#include "model/quantization_plan.h"

namespace millrace {

Roofline roofline_of(const ModelSpec& spec, const EngineInfo& engine) {
  const Card* card = find_card(engine.device);
  if (card == nullptr) return {};
  const bool in_int8 = FormatLabel::parse(engine.quantization).multiplies_in_int8();
  Roofline roofline{.bytes_per_s = card->bytes_per_s,
                    .operations_per_s = std::max(card->fp16_flops, in_int8                        ? card->int8_flops
                                                                   : engine.quantization == "fp8" ? card->fp8_flops
                                                                                                  : 0)};
  const double hidden = spec.hidden_size;
  // A step reads only a few rows of the tables that are not also the head.
  const double unread_bytes =
      2.0 * spec.vocab_size * ((spec.tied_embeddings ? 0 : hidden) + spec.layer_count() * spec.layer_input_size);
  const auto active_weights = [&](const LayerSpec& layer) {
    const double width = layer.intermediate_size + (layer.has_experts ? spec.experts.active * spec.experts.width : 0);
    return hidden * (spec.mixer_inputs(layer) + spec.mixer_outputs(layer) + 3 * width);
  };
  double active = hidden * spec.vocab_size;
  double idle = 0;  // Of the experts that a token does not use. No step need read them.
  for (int index = 0; index < spec.layer_count(); ++index) {
    const LayerSpec& layer = spec.layers[index];
    active += active_weights(layer);
    if (layer.has_experts) idle += 3 * hidden * spec.experts.width * (spec.experts.count - spec.experts.active);
    // Prompts skip most of the rest.
    if (index < spec.last_caching_layer()) roofline.token_operations += 2 * active_weights(layer);
    if (layer.mixer == Mixer::attention && !layer.shares_cache)
      roofline.token_cache_bytes += 2.0 * spec.attention(layer).key_size() * (engine.cache_dtype == DType::fp8 ? 1 : 2);
  }
  roofline.step_bytes =
      std::max(static_cast<double>(engine.weight_bytes) - unread_bytes, 1.0) * active / (active + idle);
  for (const int window : spec.mixers.windows()) {
    if (window > 0 && (roofline.window == 0 || window < roofline.window)) roofline.window = window;
  }
  return roofline;
}

Json physical_limits(const Roofline& roofline, const Json& cell) {
  const auto number = [&cell](const char* field) { return cell[field].is_null() ? 0 : cell[field].get<double>(); };
  const double requests = number("requests") - number("failed");
  const double output = number("output_tokens");
  if (roofline.bytes_per_s == 0 || requests == 0 || output == 0) return nullptr;

  // A shared prefix may be read once for all, so only a request's own tokens count.
  const double computed = number("prompt_tokens") - number("cached_tokens");
  const double own = std::min(computed / requests, number("prompt_tokens") / requests - number("shared_prefix_len"));
  double context = std::max(own, 0.0) + output / requests / 2;
  if (roofline.window > 0) context = std::min<double>(context, roofline.window);
  const double context_bytes = context * roofline.token_cache_bytes;

  const double in_flight = number("concurrency") > 0 ? std::min(number("concurrency"), requests) : requests;
  const double decoded = output - requests;
  const double reading = (output / in_flight * roofline.step_bytes + decoded * context_bytes) / roofline.bytes_per_s;
  const double token_seconds = roofline.token_operations / roofline.operations_per_s;
  const double first_token = std::max(roofline.step_bytes / roofline.bytes_per_s, own * token_seconds);
  return {{"output_tokens_per_s", output / std::max(reading, (computed + decoded) * token_seconds)},
          {"per_user_tokens_per_s", roofline.bytes_per_s / (roofline.step_bytes + context_bytes)},
          {"ttft_ms", cell["input_len"].is_null() ? Json() : Json(1000 * first_token)}};
}

}  // namespace millrace
