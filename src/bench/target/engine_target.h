// A benchmark's target in this process: the same Engine that `run` and `serve` use.
#pragma once

#include <memory>

#include "bench/target/target.h"
#include "engine/options.h"

namespace millrace {

// Loads the model.
std::unique_ptr<Target> make_engine_target(const EngineOptions& options);

}  // namespace millrace
