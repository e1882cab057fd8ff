#include "serve/access.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <string_view>

namespace millrace {
namespace {

// Takes the same time wherever the two differ.
bool equals_secret(std::string_view given, std::string_view secret) {
  volatile size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference = difference | static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

// Without a scheme or a port. An IPv6 address keeps its brackets.
std::string host_name_of(std::string_view place) {
  if (const size_t scheme = place.find("://"); scheme != std::string_view::npos) place.remove_prefix(scheme + 3);
  const size_t port = place.rfind(':');
  return std::string(place.ends_with(']') ? place : place.substr(0, port));
}

bool names_this_machine(const std::string& name) {
  in_addr address{};
  if (inet_pton(AF_INET, name.c_str(), &address) == 1) {
    return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET || address.s_addr == INADDR_ANY;
  }
  return strcasecmp(name.c_str(), "localhost") == 0 || name == "[::1]";
}

}  // namespace

void Access::check_key(const RequestHead& head) const {
  constexpr std::string_view kScheme = "Bearer ";
  const bool is_bearer = strncasecmp(head.authorization.c_str(), kScheme.data(), kScheme.size()) == 0;
  const auto is_given = [&](const std::string& key) {
    return is_bearer && equals_secret(std::string_view(head.authorization).substr(kScheme.size()), key);
  };
  if (api_keys.empty() || std::ranges::any_of(api_keys, is_given)) return;
  throw StatusError(401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'", "invalid_api_key");
}

void Access::check_names(const RequestHead& head) const {
  if (!api_keys.empty()) return;
  const auto check = [this](std::string_view header, const std::string& value) {
    const std::string name = host_name_of(value);
    const auto is_named = [&](const std::string& allowed) {
      return strcasecmp(host_name_of(allowed).c_str(), name.c_str()) == 0;
    };
    if (value.empty() || names_this_machine(name) || std::ranges::any_of(allowed_hosts, is_named)) return;
    throw StatusError(403,
                      fmt::format("this server has no API key, so it refuses the {} '{:.100}'. Start it with "
                                  "--api-key, or with --allow-host and that name",
                                  header, name),
                      "host_not_allowed");
  };
  if (is_loopback || !allowed_hosts.empty()) check("Host", head.host);
  check("Origin", head.origin);
}

}  // namespace millrace
