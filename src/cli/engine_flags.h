// The flags of every command that loads a model. They have vLLM's names and meanings.
#pragma once

#include <string>
#include <vector>

#include "cli/flags.h"
#include "engine/options.h"

namespace millrace {

// MODEL (which may also be given as --model), --revision and what shapes a prompt: for a command that needs no weights.
void add_model_flags(Flags& flags, EngineOptions& options);

// Those, and all that set up an engine.
void add_engine_flags(Flags& flags, EngineOptions& options);

// For a caller that has nothing but those flags. Throws a usage error.
EngineOptions read_engine_flags(std::vector<std::string> arguments);

// Engine settings in which the model, the weights' format and the cache's type are lists.
struct EngineSweep {
  EngineOptions common;
  std::vector<std::string> models;
  std::vector<std::string> quantizations;
  std::vector<std::string> cache_dtypes;

  std::vector<EngineOptions> combinations() const;
};

// As add_engine_flags, with any number of MODELs. It leaves --model to the command.
void add_engine_sweep_flags(Flags& flags, EngineSweep& sweep);

}  // namespace millrace
