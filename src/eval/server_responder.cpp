// Queries as calls of an OpenAI-compatible server. It uses none of any one server's extensions.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>
#include <utility>

#include "bench/stream_client.h"
#include "eval/responder.h"
#include "job/input/column_names.h"
#include "openai/logprobs.h"

namespace millrace::eval {
namespace {

// OpenAI's own limits.
constexpr size_t kMostStopStrings = 4;
constexpr int kCompletionAlternatives = 5;
constexpr int kChatAlternatives = 20;

constexpr size_t kMostResponseBytes = size_t{64} << 20;
constexpr size_t kQuotedBytes = 300;

using ResponseReader = std::function<Event(const Json& response)>;

const Json& first_choice(const Json& response) { return response.at("choices").at(0); }

Event read_written(const Json& response, std::span<const std::string> stops) {
  const Json& choice = first_choice(response);
  const Json& text = choice.contains("message") ? choice["message"].at("content") : choice.at("text");
  Event event{.text = text.is_null() ? "" : text.get<std::string>(), .finish = FinishReason::stop};
  if (choice.value("finish_reason", Json()) == "length") event.finish = FinishReason::length;
  for (const std::string& stop : stops) {
    if (const size_t at = event.text.find(stop); at != std::string::npos) {
      event.text.resize(at);
      event.finish = FinishReason::stop;
    }
  }
  return event;
}

// Of the first token. llama.cpp gives chat's layout for completions too.
std::vector<std::pair<std::string, double>> read_alternatives(const Json& response) {
  const Json logprobs = first_choice(response).value("logprobs", Json());
  if (!logprobs.is_object()) fail("the server gives no log-probabilities, which this task needs");
  std::vector<std::pair<std::string, double>> alternatives;
  const bool is_chat = logprobs.contains("content");
  const Json& positions = logprobs.at(is_chat ? "content" : "top_logprobs");
  if (positions.empty()) return alternatives;
  if (is_chat) {
    for (const Json& entry : positions.at(0).at("top_logprobs")) {
      alternatives.emplace_back(entry.at("token").get<std::string>(), entry.at("logprob").get<double>());
    }
  } else {
    for (const auto& entry : positions.at(0).items())
      alternatives.emplace_back(entry.key(), entry.value().get<double>());
  }
  return alternatives;
}

// A word that is not listed is less likely than all that are, so the best one listed is the best of all. Some servers
// spell a token's space otherwise, or not at all: such spellings count where no word has the exact one.
Event read_picked(const Json& response, std::span<const std::string> words, std::string_view space) {
  Event event{.finish = FinishReason::stop};
  std::pair<bool, double> best(false, -INFINITY);
  for (const auto& [token, logprob] : read_alternatives(response)) {
    std::string_view bare = trim_spaces(token);
    for (const std::string_view mark : {"▁", "Ġ"}) bare.remove_prefix(bare.starts_with(mark) ? mark.size() : 0);
    const auto word = std::ranges::find(words, bare);
    if (word == words.end()) continue;
    const std::pair rank((token != bare) == !space.empty(), logprob);
    if (rank <= best) continue;
    best = rank;
    event.label = static_cast<int>(word - words.begin());
  }
  return event;
}

Event read_scored(const Json& response) {
  const Json values = first_choice(response).value(Json::json_pointer("/logprobs/token_logprobs"), Json::array());
  // The last value is that of the token which had to be asked for.
  const size_t count = response.value(Json::json_pointer("/usage/prompt_tokens"), values.size() - 1);
  if (values.empty() || !values.at(0).is_null() || values.size() < count) {
    fail("the server does not echo a prompt's log-probabilities, which perplexity needs");
  }
  Event event{.finish = FinishReason::length};
  for (size_t i = 1; i < count; ++i) event.prompt_logprobs.push_back({.chosen = {.logprob = values[i].get<float>()}});
  return event;
}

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
      body["top_p"] = shortest_decimal(write.top_p);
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
