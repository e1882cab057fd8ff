// An OpenAI-compatible server that a command calls, and the key that it may be shown.
#pragma once

#include <string>

namespace millrace {

struct ServerOptions {
  std::string url;  // The API's root. /v1 is assumed where it has no path.
  std::string model;
  int concurrency = 16;
  double timeout_seconds = 600;
  std::string key_variable;  // The environment variable that the user named for this server, if any.

  bool operator==(const ServerOptions&) const = default;
};

// Checks a URL that the user gave, and returns it without a final slash.
std::string api_root(std::string url);

// The key in `key_variable`. Where none is named, OPENAI_API_KEY goes to OpenAI's own API, and nothing to any other.
std::string api_key_for(const ServerOptions& options);

// The first model that the server lists.
std::string first_served_model(const ServerOptions& options);

}  // namespace millrace
