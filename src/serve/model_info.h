// The routes that tell about the model without running it: /v1/models, /tokenize and /detokenize.
#pragma once

#include <cstdint>
#include <string>

#include "base/json_fwd.h"

namespace millrace {

class Engine;

Json list_models(const Engine& engine, int64_t created);
Json describe_model(const Engine& engine, int64_t created, const std::string& name);

// These have vLLM's shapes.
Json tokenize_body(const Engine& engine, const Json& request);
Json detokenize_body(const Engine& engine, const Json& request);

}  // namespace millrace
