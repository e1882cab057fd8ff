#include "bridge/messages.h"

#include <algorithm>

#include "ask/question_flags.h"
#include "base/decimal.h"
#include "base/json.h"
#include "openai/logprobs.h"
#include "openai/response.h"
#include "text/text_model.h"

namespace millrace {
namespace {

constexpr std::string_view kErrorKindNames[] = {"failure", "usage", "invalid_request"};

// For each position, [id, log-probability, text] of its own token and then of the likeliest ones.
Json positions_message(const std::vector<PositionLogprobs>& positions, const TextModel* text) {
  Json::array_t all;
  for (const PositionLogprobs& position : positions) {
    Json::array_t entries;
    const auto add = [&](TokenLogprob token) {
      const Json spelling = text != nullptr ? Json(text->tokenizer().bytes(token.token)) : Json();
      entries.push_back(Json::array({token.token, shortest_decimal(token.logprob), spelling}));
    };
    add(position.chosen);
    std::ranges::for_each(position.top, add);
    all.emplace_back(std::move(entries));
  }
  return all;
}

}  // namespace

Question read_question_settings(const Json& given) {
  Flags flags;
  QuestionSettings settings{.is_literal = true};
  add_question_flags(flags, settings);
  for (const auto& [key, texts] : given.get_ref<const Json::object_t&>()) {
    for (const Json& text : texts) flags.set(key, text.get<std::string>());
  }
  Question question = make_question(flags, settings);
  if (!question.schema.empty() && question.prompt.has("schema")) question.prompt.fix("schema", question.schema_text());
  if (!question.generates())
    flags.refuse({"--max-tokens"}, "cannot go with --labels or --embed, which generate nothing");
  if (question.overflow != Overflow::fail) question.shortened = placeholders_named(question, settings.truncate);
  return question;
}

Json call_message(const Call& call, const CallResult& answer) {
  Json message;
  message["prompt_token_ids"] = call.requests.front().prompt;
  message["cached_tokens"] = answer.usage().cached_tokens;
  if (!generates_text(call.format.endpoint)) {
    message["truncated"] = call.format.is_truncated;
    message.update(response_body(call, answer, "", 0)["data"][0]);
    return message;
  }
  const TextModel* text = call.format.text.get();
  const auto& task = std::get<Generate>(call.requests.front().task);
  if (task.prompt_logprobs) message["prompt_logprobs"] = positions_message(answer.choices()[0].prompt_logprobs, text);
  for (const Event& event : answer.choices()) {
    Json& choice = message["choices"].emplace_back();
    choice["text"] = event.text;
    choice["token_ids"] = event.tokens;
    choice["finish_reason"] = openai_finish_reason(event.finish);
    if (task.logprobs) choice["logprobs"] = positions_message(event.logprobs, text);
  }
  return message;
}

Json error_message(const Error& error) {
  Json message;
  message["message"] = error.what();
  message["kind"] = kErrorKindNames[static_cast<int>(error.kind())];
  message["code"] = error.code();
  return message;
}

}  // namespace millrace
