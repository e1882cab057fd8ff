#include "net/server_options.h"

#include <algorithm>
#include <cstdlib>
#include <future>

#include "base/error.h"
#include "base/json.h"
#include "net/stream_client.h"

namespace millrace {

std::string api_root(std::string url) {
  if (!url.starts_with("http://") && !url.starts_with("https://"))
    fail_usage("--url must begin with http:// or https://");
  // The URL goes into result files, so it must hold no secret.
  if (url.find_first_of("@?#") != std::string::npos) fail_usage("--url takes no user or query: see --api-key-env");
  while (url.ends_with('/')) url.pop_back();
  return url.find('/', url.find("//") + 2) == std::string::npos ? url + "/v1" : url;
}

std::string api_key_for(const ServerOptions& options) {
  const bool is_named = !options.key_variable.empty();
  if (!is_named && !api_root(options.url).starts_with("https://api.openai.com/")) return "";
  const char* value = std::getenv(is_named ? options.key_variable.c_str() : "OPENAI_API_KEY");
  // The name is not quoted: a user may have given the key itself in its place.
  if (value == nullptr && is_named)
    fail_usage("the environment has no variable of the name that was given for the key");
  std::string key = value != nullptr ? value : "";
  key.erase(key.find_last_not_of(" \r\n") + 1);
  if (std::ranges::any_of(key, [](unsigned char letter) { return letter < ' '; })) {
    fail_usage("the key in the environment has a line break or another control character");
  }
  return key;
}

std::string first_served_model(const ServerOptions& options) {
  const std::string url = api_root(options.url) + "/models";
  std::string body;
  std::promise<std::string> fault;
  StreamClient client(api_key_for(options), options.timeout_seconds);
  client.start({url, "", [&body](int, std::string_view bytes) { body += body.size() < 1 << 24 ? bytes : ""; },
                [&fault](int status, const std::string& error, std::optional<double>) {
                  fault.set_value(error.empty() && status != 200 ? "HTTP " + std::to_string(status) : error);
                }});
  if (const std::string reason = fault.get_future().get(); !reason.empty()) {
    fail("cannot read {}: {}. Check --url and --api-key-env, or name the model with --model", url, reason);
  }
  const Json list = parse_json(body, url);
  const Json::json_pointer first("/data/0/id");
  if (!list.contains(first) || !list[first].is_string()) fail("{} lists no model: name one with --model", url);
  return list[first].get<std::string>();
}

}  // namespace millrace
