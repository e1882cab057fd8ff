// The environment variables that Hugging Face's own clients read.
#pragma once

#include <filesystem>
#include <string>

namespace millrace {

struct HubSettings {
  std::string endpoint;  // Without a final slash.
  std::string token;
  std::filesystem::path cache;
  bool offline = false;
  int patience_seconds = 0;

  static HubSettings from_environment();
};

}  // namespace millrace
