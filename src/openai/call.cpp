#include "openai/call.h"

#include <algorithm>

namespace millrace {
namespace {

struct Route {
  std::string_view path;
  std::string_view id_prefix;
};

// In the order of Endpoint.
constexpr Route kRoutes[] = {
    {"/chat/completions", "chatcmpl-"}, {"/completions", "cmpl-"}, {"/responses", "resp_"}, {"/embeddings", "embd-"},
    {"/classify", "classify-"},         {"/score", "score-"},      {"/rerank", "rerank-"},
};

}  // namespace

std::optional<Endpoint> find_endpoint(std::string_view path) {
  const auto* found = std::ranges::find(kRoutes, path.substr(path.starts_with("/v1/") ? 3 : 0), &Route::path);
  return found != std::end(kRoutes) ? std::optional(static_cast<Endpoint>(found - kRoutes)) : std::nullopt;
}

std::string endpoint_list() {
  return "/v1/chat/completions, /v1/completions, /v1/responses, /v1/embeddings, /classify, /score and /v1/rerank";
}

std::string_view endpoint_route(Endpoint endpoint) { return kRoutes[static_cast<int>(endpoint)].path; }

std::string_view response_id_prefix(Endpoint endpoint) { return kRoutes[static_cast<int>(endpoint)].id_prefix; }

}  // namespace millrace
