// From a request's head to the code that answers it: the key, the route, the limits on its body, and its thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "serve/access.h"
#include "serve/budget.h"
#include "serve/http.h"
#include "serve/work_queue.h"

namespace millrace {

// A request that has arrived in full.
struct Arrived {
  Json json() const;
  void answer(const Json& body) const;

  RequestHead head;
  std::string id;  // What stood for the route's "*".
  std::string body;
  std::shared_ptr<Reply> reply;
  std::chrono::steady_clock::time_point time;
};

class Router {
 public:
  using Handler = std::function<void(const Arrived& request)>;

  Router(Access access, uint64_t max_body_bytes);

  // `pattern` is as in "GET /v1/files/*/content"; the first that matches wins. Without `workers`, `handler` runs on
  // the transport's thread.
  void add(std::string pattern, WorkQueue* workers, Handler handler);
  void add_public(std::string pattern, Handler handler);         // Needs no key.
  void add_streamed(std::string pattern, ReceiverFactory open);  // Reads its own body.

  std::unique_ptr<Receiver> open(const RequestHead& head);

 private:
  struct Route {
    std::string pattern;
    WorkQueue* workers = nullptr;
    Handler handler;
    ReceiverFactory open;
    bool is_public = false;
  };
  class BufferedReceiver;

  Access access_;
  uint64_t max_body_bytes_;
  Budget buffered_bytes_;
  std::vector<Route> routes_;
};

}  // namespace millrace
