// A benchmark's target behind a URL: any server that has OpenAI's completion or chat route.
#pragma once

#include <memory>
#include <string>

#include "bench/target/target.h"
#include "net/server_options.h"

namespace millrace {

// Sends a short request or a few, to learn what the server accepts. `prompt_format` is ids, text or chat, or auto
// for the first of these that it takes.
std::unique_ptr<Target> make_url_target(const ServerOptions& options, const std::string& model,
                                        const std::string& prompt_format);

}  // namespace millrace
