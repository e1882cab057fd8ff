// `millrace serve`: OpenAI's API on one engine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/options.h"
#include "openai/tool_call_reader.h"
#include "serve/transport.h"

namespace millrace {

struct ServeOptions {
  EngineOptions engine;
  TransportOptions transport;
  std::vector<std::string> api_keys;  // None is empty.
  std::vector<std::string> allowed_hosts;
  bool allows_keyless_files = false;  // On an address that other machines can reach.
  std::optional<ToolFormat> tool_format;
  std::optional<Pooling> pooling;
  std::filesystem::path state_dir;  // Default: one for each port, in the user's state folder.
  uint64_t max_body_bytes = 16 << 20;
  uint64_t max_upload_bytes = uint64_t{8} << 30;
  uint64_t max_storage_bytes = uint64_t{64} << 30;
  int max_queue = 8192;  // Live sequences, running or waiting.
};

// Returns after SIGINT or SIGTERM. Throws if the engine fails, so that a supervisor can start it again.
void serve(const ServeOptions& options);

}  // namespace millrace
