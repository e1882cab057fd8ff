// Many HTTP requests at once on one thread, each of whose answers is handed over piece by piece as it arrives.
#pragma once

#include <functional>
#include <memory>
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
    std::function<void(int status, const std::string& transport_error)> on_end;
  };

  // An exchange fails once its server has been silent for `patience_seconds`.
  StreamClient(const std::string& api_key, double patience_seconds);
  ~StreamClient();

  void start(Exchange exchange);
  void cancel_all();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace millrace
