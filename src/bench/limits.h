// What a card could do at best, from its memory bandwidth and its peak arithmetic. No true measurement beats these.
#pragma once

#include "base/json_fwd.h"

namespace millrace {

struct EngineInfo;
struct ModelSpec;

// Each amount of work is a lower bound, so that the limits err upwards.
struct Roofline {
  double bytes_per_s = 0;  // 0: the card is not in the catalogue.
  double operations_per_s = 0;
  double step_bytes = 0;        // Weights that every step reads.
  double token_operations = 0;  // For each token that passes through the layers.
  double token_cache_bytes = 0;
  int window = 0;  // The fewest past tokens to which a layer is confined. 0: none is.
};

Roofline roofline_of(const ModelSpec& spec, const EngineInfo& engine);

// For a summarised cell: {output_tokens_per_s, per_user_tokens_per_s, ttft_ms}, or null without a roofline or results.
// TTFT has a limit only where all prompts are of one length.
Json physical_limits(const Roofline& roofline, const Json& cell);

}  // namespace millrace
