// What the routes see of HTTP: a request's head, its body in pieces, and a reply that any thread may write to.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "base/error.h"

namespace millrace {

// A request's fault that has a status of its own. Any other Error is a 400 or a 500, by its kind.
class StatusError : public Error {
 public:
  StatusError(int status, const std::string& message, std::string code, std::string param = {})
      : Error(message, status < 500 ? ErrorKind::invalid_request : ErrorKind::failure, std::move(param),
              std::move(code)),
        status_(status) {}

  int status() const { return status_; }

 private:
  int status_;
};

bool is_disk_fault(const std::exception& error);

// What a client may learn of `error`: the server's paths are not its business.
Error error_for_client(const std::exception& error);

struct RequestHead {
  void set_target(std::string_view target);  // Fills in `path` and `query`.

  std::string method;
  std::string path;  // As it came, with any percent escapes.
  std::map<std::string, std::string> query;
  std::string host;
  std::string origin;
  std::string authorization;
  std::string content_type;
  std::string content_encoding;
};

std::string percent_decode(std::string_view text);

// The answer to one request: one call of `send` or `send_file`, or calls of `stream`. None of them waits for the
// client, and all do nothing once the answer is complete or the client has gone.
class Reply {
 public:
  struct Framing {
    bool keep_alive = false;
    bool chunked = false;    // The client speaks HTTP/1.1.
    bool head_only = false;  // It asked with HEAD.
  };

  // `wake` asks the transport to call `take`. It must not call back into the reply before it returns.
  Reply(Framing framing, std::function<void()> wake) : framing_(framing), wake_(std::move(wake)) {}

  void send(int status, std::string_view body, std::string_view content_type = "application/json");
  void send_file(const std::filesystem::path& path);
  void stream(std::string_view events, bool last = false);  // Server-sent events.

  // In OpenAI's shape: as the whole answer, or as the last event of a stream that has begun.
  void send_error(const std::exception& error);

  // Called once, on any thread, if the client goes or has gone before the answer is complete.
  void on_abandoned(std::function<void()> action);
  bool is_abandoned() const;

  // For the transport.
  struct Output {
    std::string bytes;
    bool last = false;
    bool keep_alive = false;  // With `last`: the connection may take another request.
  };
  Output take();
  size_t backlog() const;  // Bytes of a stream that wait for `take`.
  void abandon();

 private:
  void put_head(int status, std::string_view content_type, std::string_view length_header);
  void complete();
  void notify();

  mutable std::mutex mutex_;
  Framing framing_;
  std::function<void()> wake_;
  std::function<void()> on_abandoned_;
  std::string bytes_;
  std::string events_;
  std::ifstream file_;
  uint64_t file_left_ = 0;
  bool streaming_ = false;
  bool complete_ = false;
  bool abandoned_ = false;
  bool woken_ = false;
};

// One request whose head has been accepted. Its members run on the transport's thread, so they must be brief.
// What they throw becomes the answer.
class Receiver {
 public:
  virtual ~Receiver() = default;
  virtual uint64_t body_limit() const = 0;
  virtual void append_body(std::string_view bytes) = 0;
  virtual void finish(const std::shared_ptr<Reply>& reply) = 0;
};

// Throws to refuse a request before its body is read.
using ReceiverFactory = std::function<std::unique_ptr<Receiver>(const RequestHead& head)>;

}  // namespace millrace
