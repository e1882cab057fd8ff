// An HTTP/1.1 server on one thread. Only its source file includes Boost's Asio and Beast.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "serve/http.h"

namespace millrace {

struct TransportOptions {
  std::string host = "127.0.0.1";
  int port = 8000;           // 0: any that is free.
  double idle_seconds = 60;  // For a request's head to arrive, and for a body or an answer that has stalled.
  double drain_seconds = 30;
  int max_connections = 8192;
};

class Transport {
 public:
  // Takes the port, so that a clash shows before a model is loaded. Connections are refused until `run`.
  explicit Transport(const TransportOptions& options);
  ~Transport();

  std::string url() const;
  int port() const;
  bool is_loopback() const;

  struct Hooks {
    ReceiverFactory open;
    std::function<void()> on_listening;
    std::function<bool()> must_stop;  // Asked a few times a second.
    std::function<void()> on_drain;
  };

  // Serves until SIGINT, SIGTERM or `must_stop`. Then it takes no more connections, and returns once the requests in
  // flight have ended, the drain time is over, or a second signal comes. Those that are left get an error.
  void run(Hooks hooks);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace millrace
