#include "eval/server_answers.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "base/json.h"
#include "base/names.h"

namespace millrace::eval {
namespace {

const Json& first_choice(const Json& response) { return response.at("choices").at(0); }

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

}  // namespace

Event read_written(const Json& response, std::span<const std::string> stops) {
  const Json& choice = first_choice(response);
  const Json& text = choice.contains("message") ? choice["message"].at("content") : choice.at("text");
  Event event{.text = text.is_null() ? "" : text.get<std::string>(), .finish = FinishReason::stop};
  const Json reason = choice.value("finish_reason", Json());
  if (reason == "error" || reason == "abort") fail_request("", "the answer's finish reason is {}", dump_json(reason));
  if (reason == "length") event.finish = FinishReason::length;
  for (const std::string& stop : stops) {
    if (const size_t at = event.text.find(stop); at != std::string::npos) {
      event.text.resize(at);
      event.finish = FinishReason::stop;
    }
  }
  return event;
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
  // The last value is that of the token which had to be asked for. A server that does not count tokens may say 0.
  const Json counted = response.value(Json::json_pointer("/usage/prompt_tokens"), Json());
  const size_t count = counted.is_number_unsigned() && counted != 0 ? counted.get<size_t>() : values.size() - 1;
  if (values.empty() || !values.at(0).is_null() || values.size() < count) {
    fail("the server does not echo a prompt's log-probabilities, which perplexity needs");
  }
  Event event{.finish = FinishReason::length};
  for (size_t i = 1; i < count; ++i) event.prompt_logprobs.push_back({.chosen = {.logprob = values[i].get<float>()}});
  return event;
}

}  // namespace millrace::eval
