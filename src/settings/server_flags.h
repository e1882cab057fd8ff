// The flags of every command that calls an OpenAI-compatible server.
#pragma once

#include "net/server_options.h"
#include "settings/flags.h"

namespace millrace {

struct ServerFlagChoices {
  bool concurrency = true;
};

// --url, --api-key-env, --timeout and --concurrency. --model is left to the command, which also has it for local
// models.
void add_server_flags(Flags& flags, ServerOptions& options, ServerFlagChoices choices = {});

}  // namespace millrace
