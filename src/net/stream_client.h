// Many HTTP requests at once on one thread, each of whose answers is handed over piece by piece as it arrives.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace millrace {

class StreamClient {
 public:
  // The callbacks run on the client's thread and must not throw.
  struct Exchange {
    std::string url;
    std::string body;  // JSON to POST; empty for a GET.
    std::function<void(int status, std::string_view bytes)> on_bytes;
    // Called once. `retry_after` is the wait in seconds that the answer's Retry-After asks for, if it asks for one.
    std::function<void(int status, const std::string& transport_error, std::optional<double> retry_after)> on_end;
    double delay_seconds = 0;  // Before it is sent.
  };

  // An exchange fails once its server has been silent for `patience_seconds`.
  StreamClient(const std::string& api_key, double patience_seconds);
  ~StreamClient();

  // These are safe on any thread, and in a callback. An exchange that is cancelled, or that outlives the client, ends
  // with the transport error "cancelled". Cancelling one that has ended does nothing.
  uint64_t start(Exchange exchange);  // Returns an id above 0.
  void cancel(uint64_t id);
  void cancel_all();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace millrace
