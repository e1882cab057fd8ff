#include "serve/router.h"

#include <fmt/format.h>

#include <optional>
#include <utility>

#include "base/json.h"

namespace millrace {
namespace {

constexpr int64_t kMaxBufferedBytes = int64_t{1} << 30;
constexpr int64_t kBytesForAnyRequest = 32 << 10;  // So that the budget also bounds their number.

// What stands for the pattern's "*", if `path` matches.
std::optional<std::string> match_path(std::string_view pattern, std::string_view path) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == path ? std::optional<std::string>("") : std::nullopt;
  if (path.size() < pattern.size() || !path.starts_with(pattern.substr(0, star)) ||
      !path.ends_with(pattern.substr(star + 1))) {
    return std::nullopt;
  }
  return percent_decode(path.substr(star, path.size() - pattern.size() + 1));
}

}  // namespace

Json Arrived::json() const { return parse_json(body, "the request's body", ErrorKind::invalid_request); }

void Arrived::answer(const Json& value) const { reply->send(200, dump_json(value)); }

class Router::BufferedReceiver : public Receiver {
 public:
  BufferedReceiver(Router& router, const Route& route, const RequestHead& head, std::string id)
      : route_(route), limit_(router.max_body_bytes_), held_(std::make_shared<Held>(router.buffered_bytes_)) {
    held_->request = {.head = head, .id = std::move(id)};
    if (route.workers != nullptr) held_->share.grow(kBytesForAnyRequest);
  }

  uint64_t body_limit() const override { return route_.pattern.starts_with("POST") ? limit_ : 4096; }

  void append_body(std::string_view bytes) override {
    held_->share.grow(std::ssize(bytes));
    held_->request.body += bytes;
  }

  void finish(const std::shared_ptr<Reply>& reply) override {
    held_->request.reply = reply;
    held_->request.time = std::chrono::steady_clock::now();
    if (route_.workers == nullptr) return route_.handler(held_->request);
    route_.workers->post(reply, [&route = route_, held = held_] { route.handler(held->request); });
  }

 private:
  struct Held {
    explicit Held(Budget& budget) : share(budget) {}

    Budget::Share share;
    Arrived request;
  };

  const Route& route_;
  uint64_t limit_;
  std::shared_ptr<Held> held_;
};

Router::Router(Access access, uint64_t max_body_bytes)
    : access_(std::move(access)),
      max_body_bytes_(max_body_bytes),
      buffered_bytes_(kMaxBufferedBytes, "too many requests are waiting to be read; try again shortly") {}

void Router::add(std::string pattern, WorkQueue* workers, Handler handler) {
  routes_.push_back({.pattern = std::move(pattern), .workers = workers, .handler = std::move(handler)});
}

void Router::add_public(std::string pattern, Handler handler) {
  routes_.push_back({.pattern = std::move(pattern), .handler = std::move(handler), .is_public = true});
}

void Router::add_streamed(std::string pattern, ReceiverFactory open) {
  routes_.push_back({.pattern = std::move(pattern), .open = std::move(open)});
}

std::unique_ptr<Receiver> Router::open(const RequestHead& head) {
  access_.check_names(head);
  const std::string_view method = head.method == "HEAD" ? std::string_view("GET") : head.method;
  bool has_path = false;
  for (const Route& route : routes_) {
    const std::string_view pattern = route.pattern;
    const size_t space = pattern.find(' ');
    std::optional<std::string> id = match_path(pattern.substr(space + 1), head.path);
    has_path = has_path || id;
    if (!id || pattern.substr(0, space) != method) continue;
    if (!route.is_public) access_.check_key(head);
    if (!head.content_encoding.empty() && head.content_encoding != "identity") {
      throw StatusError(415, "a compressed body is not supported", "unsupported_encoding");
    }
    return route.open ? route.open(head) : std::make_unique<BufferedReceiver>(*this, route, head, std::move(*id));
  }
  access_.check_key(head);
  if (has_path)
    throw StatusError(405, fmt::format("{:.100} does not take {:.20}", head.path, method), "method_not_allowed");
  throw StatusError(404, fmt::format("there is no route {:.100}", head.path), "unknown_url");
}

}  // namespace millrace
