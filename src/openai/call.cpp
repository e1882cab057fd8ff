#include "openai/call.h"

namespace millrace {

std::optional<Endpoint> find_endpoint(std::string_view path) {
  if (path == "/v1/chat/completions") return Endpoint::chat;
  if (path == "/v1/completions") return Endpoint::completions;
  if (path == "/v1/embeddings") return Endpoint::embeddings;
  return std::nullopt;
}

std::string endpoint_list() { return "/v1/chat/completions, /v1/completions and /v1/embeddings"; }

std::string_view endpoint_route(Endpoint endpoint) {
  return endpoint == Endpoint::chat          ? "/chat/completions"
         : endpoint == Endpoint::completions ? "/completions"
                                             : "/embeddings";
}

std::string_view response_id_prefix(Endpoint endpoint) {
  return endpoint == Endpoint::chat ? "chatcmpl-" : endpoint == Endpoint::completions ? "cmpl-" : "embd-";
}

}  // namespace millrace
