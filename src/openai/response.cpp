#include "openai/response.h"

#include <algorithm>
#include <utility>

#include "base/base64.h"
#include "base/decimal.h"
#include "base/json.h"
#include "openai/logprobs.h"
#include "openai/responses_writer.h"

namespace millrace {
namespace {

void describe_chat_choice(const ResponseFormat& format, const Event& event, uint64_t key, Json& choice) {
  Json message = {{"role", "assistant"},
                  {"content", format.labels.empty() ? "" : format.labels.at(event.label)},
                  {"refusal", nullptr}};
  ReplyParts parts = ReplyReader(format, key).feed(event.text, /*last=*/true);
  if (!parts.calls.empty()) message["content"] = nullptr;
  describe_reply(std::move(parts), std::nullopt, message);
  choice["message"] = std::move(message);
  choice["logprobs"] = format.logprobs ? chat_logprobs(format, event, true) : Json();
  if (!format.labels.empty()) choice["confidence"] = shortest_decimal(event.confidence);
  for (size_t i = 0; i < event.label_logprobs.size(); ++i)
    choice["label_logprobs"].push_back(shortest_decimal(std::max(event.label_logprobs[i], -9999.0F)));
}

void describe_completion_choice(const Call& call, size_t request, const Event& event, Json& choice) {
  const ResponseFormat& format = call.format;
  const std::vector<Token>& prompt = call.requests[request].prompt;
  size_t text_offset = 0;
  choice["text"] = format.echo ? call.prompt_texts[request] + event.text : event.text;
  choice["logprobs"] = format.logprobs ? completion_logprobs(call, request, format.echo, event, text_offset) : Json();
  if (format.return_token_ids) choice["prompt_token_ids"] = prompt;
  if (format.prompt_logprobs) choice["prompt_logprobs"] = prompt_logprobs_body(format, event);
}

void describe_pooled(const Call& call, size_t index, const std::vector<float>& values, Json& choice) {
  const ResponseFormat& format = call.format;
  if (format.endpoint == Endpoint::embeddings) {
    choice["object"] = "embedding";
    choice["embedding"] =
        format.base64 ? Json(encode_base64(std::as_bytes(std::span(values)))) : embedding_numbers(values);
  } else if (format.endpoint == Endpoint::classify) {
    choice["label"] =
        format.labels.empty() ? Json() : Json(format.labels.at(std::ranges::max_element(values) - values.begin()));
    choice["probs"] = embedding_numbers(values);
    choice["num_classes"] = values.size();
  } else if (format.endpoint == Endpoint::score) {
    choice["object"] = "score";
    choice["score"] = shortest_decimal(values.front());
  } else {
    if (!call.prompt_texts.empty()) choice["document"]["text"] = call.prompt_texts[index];
    choice["relevance_score"] = shortest_decimal(values.front());
  }
}

Json choice_body(const Call& call, std::string_view id, size_t index, const Event& event) {
  const ResponseFormat& format = call.format;
  Json choice;
  choice["index"] = index;
  if (!generates_text(format.endpoint)) {
    describe_pooled(call, index, event.embedding, choice);
    return choice;
  }
  if (format.endpoint == Endpoint::chat) {
    describe_chat_choice(format, event, reply_key(id, call.requests.front().number, index), choice);
  } else {
    describe_completion_choice(call, index / format.choices_per_prompt, event, choice);
  }
  describe_finish(event, format.tools && choice["message"].contains("tool_calls"), choice);
  if (format.return_token_ids) choice["token_ids"] = event.tokens;
  return choice;
}

}  // namespace

Json response_body(const Call& call, const CallResult& answer, std::string_view id, int64_t created) {
  const ResponseFormat& format = call.format;
  if (format.endpoint == Endpoint::responses) {
    ResponsesWriter writer(call, std::string(id), created, answer.usage().prompt_tokens);
    writer.write(answer.choices().front());
    return writer.body();
  }
  const bool is_chat = format.endpoint == Endpoint::chat;
  const bool is_pooled = !generates_text(format.endpoint);
  const bool ranks = format.endpoint == Endpoint::rerank;
  Json::array_t choices;
  for (const Event& event : answer.choices()) choices.push_back(choice_body(call, id, choices.size(), event));

  if (ranks)
    std::ranges::stable_sort(choices, std::greater(),
                             [](const Json& choice) { return choice["relevance_score"].get<double>(); });
  if (format.most_results > 0) choices.resize(std::min<size_t>(choices.size(), format.most_results));
  Json body;
  body["id"] = id;
  body["object"] = is_chat ? "chat.completion" : is_pooled ? "list" : "text_completion";
  body["created"] = created;
  body["model"] = format.model;
  body[ranks ? "results" : is_pooled ? "data" : "choices"] = std::move(choices);
  body["usage"] = usage_body(format, answer.usage());
  if (is_chat && format.return_token_ids) body["prompt_token_ids"] = call.requests.front().prompt;
  if (is_chat && format.prompt_logprobs)
    body["prompt_logprobs"] = prompt_logprobs_body(format, answer.choices().front());
  return body;
}

Json usage_body(const ResponseFormat& format, const Usage& usage) {
  const bool generates = generates_text(format.endpoint);
  Json body;
  body["prompt_tokens"] = usage.prompt_tokens;
  if (generates) body["completion_tokens"] = usage.output_tokens;
  body["total_tokens"] = usage.prompt_tokens + usage.output_tokens;
  if (generates && format.report_cached_tokens) body["prompt_tokens_details"]["cached_tokens"] = usage.cached_tokens;
  return body;
}

std::string_view openai_finish_reason(FinishReason reason) { return reason == FinishReason::stop ? "stop" : "length"; }

void describe_finish(const Event& end, bool has_tool_calls, Json& choice) {
  const FinishReason reason = end.finish;
  choice["finish_reason"] =
      has_tool_calls && reason == FinishReason::stop ? "tool_calls" : openai_finish_reason(reason);
  if (end.has_cut_string) choice["stop_reason"] = kFieldCut;
  if (reason == FinishReason::repetition) choice["stop_reason"] = "repetition";
}

Json embedding_numbers(std::span<const float> embedding) {
  Json::array_t numbers;
  numbers.reserve(embedding.size());
  for (const float value : embedding) numbers.emplace_back(shortest_decimal(value));
  return numbers;
}

Json error_body(const Error& error) {
  Json body;
  Json& details = body["error"];
  details["message"] = error.what();
  details["type"] = error.kind() == ErrorKind::failure ? "server_error" : "invalid_request_error";
  details["param"] = error.param().empty() ? Json() : Json(error.param());
  details["code"] = error.code().empty() ? Json() : Json(error.code());
  return body;
}

int http_status(const Error& error) {
  if (error.kind() == ErrorKind::failure) return 500;
  return error.code() == "model_not_found" ? 404 : 400;
}

}  // namespace millrace
