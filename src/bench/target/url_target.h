// A benchmark's target behind a URL: any server that has OpenAI's completion or chat route.
#pragma once

#include <memory>
#include <string>

#include "bench/target/target.h"

namespace millrace {

struct ServerOptions {
  std::string url;  // The API's root. /v1 is assumed where it has no path.
  std::string api_key;
  std::string prompt_format = "auto";  // ids, text or chat; auto takes the first of these that the server does.
  double timeout_seconds = 600;
};

// Checks a URL that the user gave, and returns it without a final slash.
std::string api_root(std::string url);

// The first model that the server lists.
std::string first_served_model(const ServerOptions& options);

// Sends a short request or a few, to learn what the server accepts.
std::unique_ptr<Target> make_url_target(const ServerOptions& options, const std::string& model);

}  // namespace millrace
