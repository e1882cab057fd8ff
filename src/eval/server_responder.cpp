// Queries as calls of an OpenAI-compatible server. It uses none of any one server's extensions.
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "eval/responder.h"
#include "eval/server_answers.h"
#include "net/stream_client.h"
#include "openai/logprobs.h"
#include "table/column_names.h"

namespace millrace::eval {
namespace {

// OpenAI's own limits.
constexpr size_t kMostStopStrings = 4;
constexpr int kCompletionAlternatives = 5;
constexpr int kChatAlternatives = 20;

constexpr size_t kMostResponseBytes = size_t{64} << 20;
constexpr size_t kQuotedBytes = 300;

using ResponseReader = std::function<Event(const Json& response)>;

class ServerResponder final : public Responder {
 public:
  ServerResponder(const ServerOptions& server, std::string model, int concurrency)
      : root_(api_root(server.url)),
        key_(server.api_key),
        model_(std::move(model)),
        concurrency_(concurrency),
        client_(server.api_key, server.timeout_seconds) {}

  void ask(Query query, EventSink sink) override {
    if (const auto* write = std::get_if<Write>(&query)) {
      const auto read = [stops = write->stop](const Json& response) { return read_written(response, stops); };
      post(body_for(*write), read, std::move(sink));
    } else if (const auto* pick = std::get_if<Pick>(&query)) {
      const bool is_raw = pick->prompt.messages.is_null();
      Json body = body_for({.prompt = pick->prompt, .max_tokens = 1});
      body["logprobs"] = is_raw ? Json(kCompletionAlternatives) : Json(true);
      if (!is_raw) body["top_logprobs"] = kChatAlternatives;
      const auto read = [words = pick->words, is_raw](const Json& response) {
        return read_picked(response, words, is_raw ? " " : "");
      };
      post(body, read, std::move(sink));
    } else {
      Json body = body_for({.prompt = {.text = std::get<ScoreText>(query).text}, .max_tokens = 1});
      body["echo"] = true;
      body["logprobs"] = 1;
      post(body, read_scored, std::move(sink));
    }
  }

  int capacity() const override { return concurrency_; }

 private:
  Json body_for(const Write& write) const {
    Json body = {
        {"model", model_}, {"max_tokens", write.max_tokens}, {"temperature", shortest_decimal(write.temperature)}};
    if (write.prompt.messages.is_null()) {
      body["prompt"] = write.prompt.text;
    } else {
      MILLRACE_CHECK(write.prompt.text.empty());
      body["messages"] = write.prompt.messages;
    }
    if (write.temperature > 0) {
      if (write.top_p) body["top_p"] = shortest_decimal(*write.top_p);
      body["seed"] = write.seed >> 33;  // Every server takes 31 bits.
    }
    // The others are applied to the answer.
    for (size_t i = 0; i < std::min(write.stop.size(), kMostStopStrings); ++i) body["stop"].push_back(write.stop[i]);
    if (!write.schema.empty()) {
      body["response_format"] = {
          {"type", "json_schema"},
          {"json_schema", {{"name", "answer"}, {"schema", parse_json(write.schema, "--schema")}}}};
    }
    return body;
  }

  void post(const Json& body, ResponseReader read, EventSink sink) {
    const std::string url = root_ + (body.contains("messages") ? "/chat/completions" : "/completions");
    const auto response = std::make_shared<std::string>();
    const auto keep = [response](int /*status*/, std::string_view bytes) {
      if (response->size() < kMostResponseBytes) *response += bytes;
    };
    const auto conclude = [this, url, response, read = std::move(read), sink = std::move(sink)](
                              int status, const std::string& transport_error) {
      Event event{.finish = FinishReason::error};
      try {
        if (status != 200 || !transport_error.empty()) explain(url, status, transport_error, *response);
        has_answered_ = true;
        event = read(parse_json(*response, "the answer of " + url));
      } catch (const Error& error) {
        event.error = error;
      } catch (const Json::exception& error) {
        event.error = Error(fmt::format("the answer of {} is not in OpenAI's format: {}", url, error.what()));
      }
      sink(std::move(event));
    };
    client_.start({url, dump_json(body), keep, conclude});
  }

  [[noreturn]] void explain(const std::string& url, int status, const std::string& transport_error,
                            std::string response) const {
    if (!transport_error.empty()) {
      throw Error(fmt::format("{} did not answer: {}", url, transport_error), ErrorKind::failure, "",
                  has_answered_ ? kTransientError : "");
    }
    // The message goes into result files.
    if (!key_.empty() && response.find(key_) != std::string::npos) response = "(its words hold the key)";
    response.resize(std::min(response.size(), kQuotedBytes));
    std::ranges::replace_if(response, [](unsigned char letter) { return letter < ' '; }, ' ');
    std::string message = fmt::format("{} answered HTTP {}: {}", url, status, trim_spaces(response));
    if (status == 401 || status == 403) message += ". Check the key: see --api-key-env and --judge-api-key-env";
    if (status == 404 && !url.ends_with("/chat/completions")) message += ". If it offers chat alone, give --chat";
    const bool is_about_query = status == 400 || status == 413 || status == 422 || status == 500;
    const bool may_pass = status == 408 || status == 429 || (status >= 500 && status != 501);
    throw Error(message, is_about_query ? ErrorKind::invalid_request : ErrorKind::failure, "",
                may_pass ? kTransientError : "");
  }

  std::string root_;
  std::string key_;
  std::string model_;
  int concurrency_;
  bool has_answered_ = false;  // Used on the client's thread alone.
  StreamClient client_;        // Last, as its callbacks use the rest.
};

}  // namespace

std::unique_ptr<Responder> make_server_responder(const ServerOptions& server, std::string model, int concurrency) {
  return std::make_unique<ServerResponder>(server, std::move(model), concurrency);
}

}  // namespace millrace::eval
