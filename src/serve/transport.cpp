#include "serve/transport.h"

#include <fmt/format.h>

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/basic_parser.hpp>
#include <chrono>
#include <csignal>
#include <optional>
#include <tuple>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/progress.h"

namespace millrace {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::beast::string_view;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using Tcp = asio::ip::tcp;
using Socket = asio::basic_stream_socket<Tcp, asio::io_context::executor_type>;

constexpr size_t kMaxHeadBytes = 16 << 10;
constexpr size_t kMaxStreamBacklog = 16 << 20;
constexpr double kSlowestBodyBytesPerSecond = 1024;
constexpr auto kLingerTime = std::chrono::seconds(5);
constexpr auto kLastWordsTime = std::chrono::seconds(1);  // After the drain, for errors to go out.
constexpr auto kTick = std::chrono::milliseconds(250);

Clock::duration ticks(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

// Keeps what the routes need of the head, and the piece of the body that the last `put` found.
class HttpParser : public http::basic_parser<true> {
 public:
  HttpParser() {
    header_limit(kMaxHeadBytes);
    body_limit(boost::none);  // Each route has its own.
  }

  RequestHead head;
  bool is_http11 = false;
  bool expects_continue = false;
  std::string_view piece;

 private:
  void on_request_impl(http::verb, string_view method, string_view target, int version, error_code&) override {
    head.method = method;
    head.set_target(target);
    is_http11 = version >= 11;
  }
  void on_field_impl(http::field name, string_view, string_view value, error_code&) override {
    if (name == http::field::host) head.host = value;
    if (name == http::field::origin) head.origin = value;
    if (name == http::field::authorization) head.authorization = value;
    if (name == http::field::content_type) head.content_type = value;
    if (name == http::field::content_encoding) head.content_encoding = value;
    if (name == http::field::expect) expects_continue = is_http11 && boost::beast::iequals(value, "100-continue");
  }
  size_t on_body_impl(string_view body, error_code&) override { return (piece = body).size(); }
  size_t on_chunk_body_impl(uint64_t, string_view body, error_code&) override { return (piece = body).size(); }

  void on_response_impl(int, string_view, int, error_code&) override {}
  void on_trailer_field_impl(http::field, string_view, string_view, error_code&) override {}
  void on_header_impl(error_code&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(uint64_t, string_view, error_code&) override {}
  void on_finish_impl(error_code&) override {}
};

class Connection;

// What the connections of one server share.
struct Shared {
  asio::io_context context{1};
  TransportOptions options;
  Transport::Hooks hooks;
  std::unordered_set<std::shared_ptr<Connection>> connections;
  bool draining = false;
  // One for all. A buffer for each connection is mostly never written, and as such buffers move about the heap, ever
  // more of it becomes resident.
  std::array<char, 16 << 10> read_buffer{};
};

// Reads a request, writes its reply, and starts over. A read is pending while the reply is made as well: that is how
// a client's departure is seen at once.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Shared& server, Socket socket) : server_(server), socket_(std::move(socket)) {}

  void await_request() {
    phase_ = Phase::idle;
    parser_.emplace();
    read_deadline_ = Clock::now() + ticks(server_.options.idle_seconds);
    consume_input();
  }

  // Answers without waiting for the rest of the request, so the connection cannot be used again.
  void refuse(const std::exception& error) {
    receiver_.reset();
    begin_reply({.head_only = parser_ && parser_->head.method == "HEAD"});
    reply_->send_error(error);
  }

  void check_deadlines(Clock::time_point now) {
    if (phase_ == Phase::receiving && now >= read_deadline_) {
      refuse(StatusError(408, "the request took too long to arrive", "request_timeout"));
    } else if (now >= read_deadline_ || now >= write_deadline_ || (phase_ == Phase::idle && server_.draining) ||
               (reply_ && reply_->backlog() > kMaxStreamBacklog)) {
      close();
    }
  }

  // Tells a client whose request cannot end in time.
  void cut_short() {
    const StatusError error(503, "the server stopped before the answer was complete", "server_shutting_down");
    if (phase_ == Phase::receiving) refuse(error);
    if (reply_) reply_->send_error(error);
  }

  void close() {
    if (std::exchange(phase_, Phase::closed) == Phase::closed) return;
    error_code ignored;
    std::ignore = socket_.close(ignored);
    receiver_.reset();
    if (reply_) std::exchange(reply_, nullptr)->abandon();
    server_.connections.erase(shared_from_this());
  }

 private:
  enum class Phase { idle, receiving, replying, lingering, closed };

  void read() {
    // Requests that are sent ahead of their turn wait in the socket.
    if (reading_ || (phase_ == Phase::replying && input_.size() > kMaxHeadBytes)) return;
    reading_ = true;
    socket_.async_wait(Socket::wait_read, [self = shared_from_this()](error_code error) {
      self->reading_ = false;
      if (error || self->phase_ == Phase::closed) return self->close();
      auto& buffer = self->server_.read_buffer;
      const size_t size = self->socket_.read_some(asio::buffer(buffer), error);
      if (error && error != asio::error::would_block) return self->close();
      if (self->phase_ != Phase::lingering) self->input_.append(buffer.data(), size);
      self->consume_input();
    });
  }

  void consume_input() {
    try {
      while (!input_.empty() && phase_ <= Phase::receiving && parse_some()) continue;
    } catch (const std::exception& error) {
      refuse(error);
    }
    read();
  }

  // Returns false if it needs more input.
  bool parse_some() {
    if (std::exchange(phase_, Phase::receiving) == Phase::idle) {
      read_deadline_ = Clock::now() + ticks(server_.options.idle_seconds);
    }
    error_code error;
    const size_t used = parser_->put(asio::buffer(input_), error);
    if (!parser_->piece.empty()) take_body(std::exchange(parser_->piece, {}));
    input_.erase(0, used);
    if (error == http::error::header_limit || (error == http::error::need_more && input_.size() > kMaxHeadBytes)) {
      throw StatusError(431, fmt::format("the headers exceed {}", format_bytes(kMaxHeadBytes)), "headers_too_large");
    }
    if (error == http::error::need_more) return false;
    if (error) throw StatusError(400, "this is not valid HTTP: " + error.message(), "invalid_http");
    if (!receiver_) begin_body();
    if (parser_->is_done()) finish_request();
    return true;
  }

  void begin_body() {
    receiver_ = server_.hooks.open(parser_->head);
    body_bytes_ = 0;
    check_body_size(parser_->content_length().value_or(0));
    if (parser_->expects_continue && !parser_->is_done()) write("HTTP/1.1 100 Continue\r\n\r\n");
  }

  void check_body_size(uint64_t bytes) const {
    if (bytes <= receiver_->body_limit()) return;
    throw StatusError(413, fmt::format("the body exceeds {}", format_bytes(receiver_->body_limit())),
                      "request_too_large");
  }

  void take_body(std::string_view piece) {
    check_body_size(body_bytes_ += piece.size());
    receiver_->append_body(piece);
    // Bytes buy time, so a large upload may take long, and a trickle cannot hold a place for ever.
    read_deadline_ = std::min(read_deadline_ + ticks(static_cast<double>(piece.size()) / kSlowestBodyBytesPerSecond),
                              Clock::now() + ticks(server_.options.idle_seconds));
  }

  void finish_request() {
    const bool chunked = parser_->is_http11;
    begin_reply({chunked && parser_->keep_alive() && !server_.draining, chunked, parser_->head.method == "HEAD"});
    try {
      std::exchange(receiver_, nullptr)->finish(reply_);
    } catch (const std::exception& error) {
      reply_->send_error(error);
    }
  }

  void begin_reply(Reply::Framing framing) {
    phase_ = Phase::replying;
    read_deadline_ = Clock::time_point::max();
    reply_ = std::make_shared<Reply>(framing, [&context = server_.context, weak = weak_from_this()] {
      asio::post(context, [weak] {
        if (const std::shared_ptr<Connection> self = weak.lock()) self->pump();
      });
    });
  }

  // Writes what the reply holds. Whatever is added during a write goes out together in the next.
  void pump() {
    if (phase_ != Phase::replying || !output_.empty()) return;
    if (reply_) {
      Reply::Output output = reply_->take();
      keep_alive_ = output.keep_alive;
      if (output.last) reply_.reset();
      if (!output.bytes.empty()) return write(std::move(output.bytes));
      if (reply_) return;
    }
    if (keep_alive_ && !server_.draining) return await_request();
    // Closing with input unread would reset the connection, and could take the answer with it.
    phase_ = Phase::lingering;
    read_deadline_ = Clock::now() + (keep_alive_ ? kTick : kLingerTime);
    error_code ignored;
    std::ignore = socket_.shutdown(Socket::shutdown_send, ignored);
    read();
  }

  void write(std::string bytes, size_t offset = 0) {
    output_ = std::move(bytes);
    write_deadline_ = Clock::now() + ticks(server_.options.idle_seconds);
    const auto on_written = [self = shared_from_this(), offset](error_code error, size_t size) {
      if (error || self->phase_ == Phase::closed) return self->close();
      std::string written = std::exchange(self->output_, {});
      if (offset + size < written.size()) return self->write(std::move(written), offset + size);
      self->write_deadline_ = Clock::time_point::max();
      self->pump();
    };
    socket_.async_write_some(asio::buffer(output_.data() + offset, output_.size() - offset), on_written);
  }

  Shared& server_;
  Socket socket_;
  Phase phase_ = Phase::idle;
  std::optional<HttpParser> parser_;
  std::unique_ptr<Receiver> receiver_;
  std::shared_ptr<Reply> reply_;
  std::string input_;
  std::string output_;  // Not empty while a write is pending.
  uint64_t body_bytes_ = 0;
  bool reading_ = false;
  bool keep_alive_ = false;
  Clock::time_point read_deadline_ = Clock::time_point::max();
  Clock::time_point write_deadline_ = Clock::time_point::max();
};

}  // namespace

struct Transport::State {
  void accept() {
    if (std::exchange(accepting, true)) return;
    acceptor.async_accept([this](error_code error, Socket socket) {
      accepting = false;
      if (error || shared.draining) return;  // Most likely out of descriptors. The next tick tries again.
      std::ignore = socket.set_option(Tcp::no_delay(true), error);
      std::ignore = socket.non_blocking(true, error);
      const auto connection = std::make_shared<Connection>(shared, std::move(socket));
      shared.connections.insert(connection);
      if (std::cmp_greater(shared.connections.size(), shared.options.max_connections)) {
        connection->refuse(StatusError(429, "the server has too many connections", "too_many_connections"));
      } else {
        connection->await_request();
      }
      accept();
    });
  }

  // One timer looks at every connection's deadlines, which is far cheaper than moving a timer with every token.
  void tick() {
    const Clock::time_point now = Clock::now();
    for (const auto& connection : std::vector(shared.connections.begin(), shared.connections.end())) {
      if (now >= drain_deadline) connection->cut_short();
      now - kLastWordsTime >= drain_deadline ? connection->close() : connection->check_deadlines(now);
    }
    if (shared.draining && shared.connections.empty()) return shared.context.stop();
    if (shared.hooks.must_stop()) begin_drain();
    if (!shared.draining) accept();
    timer.expires_after(kTick);
    timer.async_wait([this](error_code) { tick(); });
  }

  void begin_drain() {
    if (std::exchange(shared.draining, true)) return;
    drain_deadline = Clock::now() + ticks(shared.options.drain_seconds);
    acceptor.close();
    shared.hooks.on_drain();
  }

  Shared shared;
  asio::basic_socket_acceptor<Tcp, asio::io_context::executor_type> acceptor{shared.context};
  asio::steady_timer timer{shared.context};
  Tcp::endpoint endpoint;
  Clock::time_point drain_deadline = Clock::time_point::max();
  bool accepting = false;
};

Transport::Transport(const TransportOptions& options) : state_(std::make_unique<State>()) {
  state_->shared.options = options;
  error_code error;
  const auto address = asio::ip::make_address(options.host == "localhost" ? "127.0.0.1" : options.host, error);
  if (error) fail_usage("--host: expected an IP address or localhost, got \"{}\"", options.host);
  try {
    const Tcp::endpoint wanted(address, static_cast<uint16_t>(options.port));
    state_->acceptor.open(wanted.protocol());
    state_->acceptor.set_option(Tcp::acceptor::reuse_address(true));
    state_->acceptor.bind(wanted);
    state_->endpoint = state_->acceptor.local_endpoint();
  } catch (const boost::system::system_error& failure) {
    fail("cannot listen on {} port {}: {}. Choose another --host or --port", options.host, options.port,
         failure.code().message());
  }
}

Transport::~Transport() = default;

std::string Transport::url() const {
  const auto address = state_->endpoint.address();
  const std::string host = address.is_v6() ? "[" + address.to_string() + "]" : address.to_string();
  return fmt::format("http://{}:{}", host, port());
}

int Transport::port() const { return state_->endpoint.port(); }

bool Transport::is_loopback() const { return state_->endpoint.address().is_loopback(); }

void Transport::run(Hooks hooks) {
  State& state = *state_;
  state.shared.hooks = std::move(hooks);
  asio::signal_set signals(state.shared.context, SIGINT, SIGTERM);
  signals.async_wait([&](error_code, int) {
    state.begin_drain();
    signals.async_wait([&state](error_code, int) { state.drain_deadline = Clock::now(); });
  });
  if (error_code error; state.acceptor.listen(Tcp::acceptor::max_listen_connections, error)) {
    fail("cannot listen on {}: {}. Choose another --port", url(), error.message());
  }
  state.shared.hooks.on_listening();
  state.tick();
  state.shared.context.run();
}

}  // namespace millrace
