// Who may use the server. With keys, whoever holds one. Without, no web page: a browser lets any page send requests to
// this machine, and read the answers once the page's own name has been pointed here.
#pragma once

#include <string>
#include <vector>

#include "serve/http.h"

namespace millrace {

struct Access {
  // Each throws a StatusError.
  void check_key(const RequestHead& head) const;
  void check_names(const RequestHead& head) const;

  std::vector<std::string> api_keys;       // None is empty.
  std::vector<std::string> allowed_hosts;  // Names for `Host` and `Origin`, besides this machine's own.
  bool is_loopback = true;                 // If not, clients may know the server by names that it cannot know.
};

}  // namespace millrace
