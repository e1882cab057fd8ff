// The flags of every command that loads a model. They have vLLM's names and meanings.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/options.h"
#include "settings/flags.h"

namespace millrace {

// MODEL (which may also be given as --model), --revision and what shapes a prompt: for a command that needs no weights.
void add_model_flags(Flags& flags, EngineOptions& options, bool needs_model = true);

struct EngineFlagChoices {
  bool several_devices = false;  // --device takes a list, or "all". The command must then call list_devices.
  bool needs_model = true;
};

// Those, and all that set up an engine.
void add_engine_flags(Flags& flags, EngineOptions& options, EngineFlagChoices choices = {});

// The value of EngineOptions::device for each engine that --device asks for.
std::vector<std::string> list_devices(const EngineOptions& options);

// The files that make up a local model or adapter. Other files in its folder are the user's.
std::vector<std::filesystem::path> files_of_model(const std::string& model);

// For a caller that has nothing but those flags. Throws a usage error.
EngineOptions read_engine_flags(std::vector<std::string> arguments);

// The flags that would give `options`.
std::vector<std::string> spell_engine_flags(const EngineOptions& options);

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
