// HTTP GET through the system's libcurl, which is loaded at first use, so that the user's proxies and certificate
// store apply and a machine without it can still run local models.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace millrace {

struct HttpRequest {
  std::string url;
  std::string token;  // Sent only to the scheme, host and port of `token_url`, wherever redirects lead.
  std::string token_url;
  uint64_t offset = 0;       // Above 0, only the bytes from here on are asked for.
  int patience_seconds = 0;  // For connecting, and for a transfer that stalls.
  bool is_head = false;      // Asks for the headers alone, and follows no redirect to another origin.
};

struct HttpResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  // By lower-case name.
  std::string transport_error;                 // Why no answer came, or only part of one.

  bool is_success() const { return status == 200 || status == 206; }
  std::string header(const std::string& name) const;  // Empty if absent.
};

// Takes the body of a successful response, piece by piece. What it throws ends the transfer and reaches the caller.
using HttpSink = std::function<void(const HttpResponse& response, std::string_view bytes)>;

HttpResponse http_get(const HttpRequest& request, const HttpSink& sink);

// Percent-encodes everything but letters, digits, "-._~" and the characters of `keep`.
std::string url_escape(std::string_view text, std::string_view keep = {});

}  // namespace millrace
