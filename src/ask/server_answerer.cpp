#include "ask/server_answerer.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <utility>

#include "ask/server_calls.h"
#include "base/arithmetic.h"
#include "base/json.h"
#include "base/log.h"
#include "base/names.h"
#include "base/stopwatch.h"
#include "base/utf8.h"
#include "net/stream_client.h"

namespace millrace {
namespace {

constexpr size_t kMostResponseBytes = size_t{64} << 20;
constexpr size_t kQuotedBytes = 300;
constexpr int kMostRetries = 6;
constexpr int kMostRequestedWaits = 50;
constexpr double kFirstRetrySeconds = 0.5;  // It doubles each time.
constexpr double kLongestWaitSeconds = 3600;

class ServerAnswerer final : public Answerer {
 public:
  ServerAnswerer(const ServerOptions& server, uint64_t seed, std::optional<int> max_tokens)
      : server_(server),
        root_(api_root(server.url)),
        key_(api_key_for(server)),
        seed_(seed),
        max_tokens_(max_tokens),
        client_(key_, server.timeout_seconds) {}

  ~ServerAnswerer() override {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }

  void check(const QuestionPtr& question) override { check_for_server(*question); }
  bool has_room() const override { return unanswered_ < 2 * server_.concurrency; }

  Cancel ask(Inquiry inquiry, Sink sink) override {
    const auto order = std::make_shared<Order>(Order{.sink = std::move(sink)});
    if (const auto* row = std::get_if<RowInquiry>(&inquiry.what)) {
      order->question = row->question;
      order->call = call_for_row(*row, server_.model, random_bits(seed_, inquiry.number));
    } else {
      order->call = std::get<CallInquiry>(std::move(inquiry.what));
      Json body = parse_call_body(order->call);
      if (body.value("stream", Json()) == true) fail_request("stream", "'stream' must be false in a batch");
      body["model"] = server_.model;
      const char* limit = order->call.endpoint == Endpoint::responses ? "max_output_tokens" : "max_tokens";
      if (max_tokens_ && generates_text(order->call.endpoint) && !body.contains("max_completion_tokens"))
        body.emplace(limit, *max_tokens_);
      order->call.body = dump_json(body);
    }
    const std::scoped_lock lock(mutex_);
    ++unanswered_;
    queue_.push_back(order);
    send_due();
    return [this, order] {
      const std::scoped_lock cancelling(mutex_);
      order->is_cancelled = true;
      if (order->exchange != 0) client_.cancel(order->exchange);
    };
  }

 private:
  struct Order {
    Sink sink;
    QuestionPtr question;  // Null for a call.
    CallInquiry call;
    std::string response;
    uint64_t exchange = 0;
    int retries = 0;
    int waits = 0;
    double due = 0;
    bool asked_for_logprobs = false;
    bool is_cancelled = false;
  };

  std::string url_of(const Order& order) const { return root_ + std::string(endpoint_route(order.call.endpoint)); }

  // With the mutex held.
  void send_due() {
    while (!queue_.empty() && open_calls_ < server_.concurrency && !is_closing_) {
      const std::shared_ptr<Order> order = std::move(queue_.front());
      queue_.pop_front();
      if (order->is_cancelled) {
        --unanswered_;
        continue;
      }
      ++open_calls_;
      order->response.clear();
      const bool is_label = order->question && order->question->wanted == Wanted::label;
      order->asked_for_logprobs = is_label && !refuses_logprobs_;
      std::string body = order->call.body;
      if (is_label && refuses_logprobs_) {
        Json plain = parse_call_body(order->call);
        plain.erase("logprobs");
        body = dump_json(plain);
      }
      order->exchange = client_.start({url_of(*order), std::move(body),
                                       [order](int, std::string_view bytes) {
                                         order->response += order->response.size() < kMostResponseBytes ? bytes : "";
                                       },
                                       [this, order](int status, const std::string& error, std::optional<double> wait) {
                                         end_call(order, status, error, wait);
                                       },
                                       std::max({order->due, paused_until_, clock_.seconds()}) - clock_.seconds()});
    }
  }

  void end_call(const std::shared_ptr<Order>& order, int status, const std::string& transport_error,
                std::optional<double> wait) {
    std::unique_lock lock(mutex_);
    --open_calls_;
    order->exchange = 0;
    const bool has_succeeded = status == 200 && transport_error.empty();
    has_answered_ |= has_succeeded;
    const bool is_wanted = !order->is_cancelled && !is_closing_;
    const bool is_retried = is_wanted && !has_succeeded && plan_retry(*order, status, transport_error, wait);
    if (is_retried) {
      queue_.push_front(order);
    } else {
      --unanswered_;
    }
    send_due();
    lock.unlock();
    if (is_retried || !is_wanted) return;
    if (!has_succeeded)
      return order->sink([error = explain(*order, status, transport_error)] { return Answer{.error = error}; });
    order->sink([order] {
      return order->question ? answer_for_row(*order->question, order->response) : answer_for_call(order->response);
    });
  }

  bool plan_retry(Order& order, int status, const std::string& transport_error, std::optional<double> wait) {
    if (order.asked_for_logprobs && status >= 400 && status < 500 &&
        order.response.find("logprobs") != std::string::npos) {
      if (!std::exchange(refuses_logprobs_, true))
        log_info("The server gives no log-probabilities, so labels have no confidence.");
      return true;
    }
    const bool may_pass =
        transport_error.empty() ? status == 408 || status == 429 || (status >= 500 && status != 501) : has_answered_;
    if (!may_pass || wait > kLongestWaitSeconds ||
        (wait ? ++order.waits > kMostRequestedWaits : ++order.retries > kMostRetries))
      return false;
    if (!std::exchange(has_warned_, true))
      log_warning("{}. Such calls are tried again.", explain(order, status, transport_error).what());
    order.due = clock_.seconds() + wait.value_or(kFirstRetrySeconds * (1 << order.retries) / 2);
    if (wait) paused_until_ = std::max(paused_until_, order.due);
    return true;
  }

  Error explain(const Order& order, int status, const std::string& transport_error) const {
    const std::string url = url_of(order);
    if (!transport_error.empty()) return Error(fmt::format("{} did not answer: {}", url, transport_error));
    // The message goes into result files.
    const bool holds_key = !key_.empty() && order.response.find(key_) != std::string::npos;
    std::string words =
        holds_key ? "(its words hold the key)" : replace_invalid_utf8(order.response.substr(0, kQuotedBytes));
    std::ranges::replace_if(words, [](unsigned char letter) { return letter < ' '; }, ' ');
    std::string message = fmt::format("{} answered HTTP {}: {}", url, status, trim_spaces(words));
    if (status == 401 || status == 403) message += ". Check the key: --api-key-env names the variable that holds it";
    if (status == 404 && order.call.endpoint == Endpoint::completions)
      message += ". It may offer chat alone, for which eval has --chat";
    const bool is_about_call = status == 400 || status == 413 || status == 422 || status == 500;
    return Error(message, is_about_call ? ErrorKind::invalid_request : ErrorKind::failure);
  }

  const ServerOptions server_;
  const std::string root_;
  const std::string key_;
  const uint64_t seed_;
  const std::optional<int> max_tokens_;
  const Stopwatch clock_;
  std::atomic<int> unanswered_ = 0;

  std::mutex mutex_;
  std::deque<std::shared_ptr<Order>> queue_;
  int open_calls_ = 0;
  double paused_until_ = 0;
  bool has_answered_ = false;
  bool has_warned_ = false;
  bool refuses_logprobs_ = false;
  bool is_closing_ = false;

  StreamClient client_;  // Last, as its callbacks use the rest.
};

}  // namespace

std::unique_ptr<Answerer> make_server_answerer(const ServerOptions& server, uint64_t seed,
                                               std::optional<int> max_tokens) {
  return std::make_unique<ServerAnswerer>(server, seed, max_tokens);
}

}  // namespace millrace
