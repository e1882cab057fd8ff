// Who is to answer: a model on this machine's devices, or a server's.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "ask/engine_answerer.h"
#include "engine/options.h"
#include "net/server_options.h"

namespace millrace {

struct ModelChoice {
  EngineOptions engine;  // With a server, only `model` and `seed` count.
  std::optional<ServerOptions> server;

  bool operator==(const ModelChoice&) const = default;
};

// Loads the model, on each of its devices. Those that cannot start are left out with a warning, unless all fail.
std::unique_ptr<Answerer> open_answerer(const ModelChoice& model, const AnswerSettings& settings);

}  // namespace millrace
