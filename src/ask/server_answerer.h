// An OpenAI-compatible server as an answerer.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "ask/answerer.h"
#include "net/server_options.h"

namespace millrace {

// It never has more than `concurrency` calls open, tries again after what may pass, and while the server has asked for
// a pause it sends nothing. `seed` is for rows that are sampled, and `max_tokens` for calls that set no limit.
std::unique_ptr<Answerer> make_server_answerer(const ServerOptions& server, uint64_t seed,
                                               std::optional<int> max_tokens = {});

}  // namespace millrace
