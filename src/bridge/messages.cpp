#include "bridge/messages.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "base/json.h"
#include "job/table/prompt_template.h"
#include "openai/fields.h"
#include "openai/logprobs.h"
#include "openai/response.h"
#include "table/json_text.h"
#include "text/text_model.h"

namespace millrace {
namespace {

constexpr std::string_view kErrorKindNames[] = {"failure", "usage", "invalid_request"};

void read_question_sampling(Fields& fields, JobSpec& spec) {
  TableSpec& table = *spec.table;
  spec.max_tokens = fields.integer("max_tokens", 1, INT_MAX);
  table.temperature = fields.number("temperature", 0, 100).value_or(0);
  table.top_p = fields.number("top_p", 1e-30, 1);
  if (!table.schema.empty()) return;
  if (const Json* stop = fields.array("stop")) table.stop = stop->get<std::vector<std::string>>();
  if (std::ranges::count(table.stop, "") > 0) fields.refuse("stop", "holds an empty string");
  table.ignore_eos = fields.boolean("ignore_eos").value_or(false);
  table.stop_on_repetition = fields.boolean("stop_on_repetition").value_or(false);
}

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

Json question_message(const JobSpec& spec) {
  const TableSpec& table = *spec.table;
  Json message;
  message["prompt"] = table.prompt;
  if (table.system) message["system"] = *table.system;
  if (!table.labels.empty()) message["labels"] = table.labels;
  if (!table.schema.empty()) message["schema"] = table.schema;
  if (table.embed) {
    message["embed"] = true;
    message["pooling"] = spec.pooling == Pooling::mean ? "mean" : "last";
  }
  if (!table.truncate_column.empty()) message["truncate"] = table.truncate_column;
  if (!spec.adapter.empty()) message["adapter"] = spec.adapter;
  if (spec.max_tokens) message["max_tokens"] = *spec.max_tokens;
  if (table.temperature != 0) message["temperature"] = table.temperature;
  if (table.top_p) message["top_p"] = *table.top_p;
  if (!table.stop.empty()) message["stop"] = table.stop;
  if (table.ignore_eos) message["ignore_eos"] = true;
  if (table.stop_on_repetition) message["stop_on_repetition"] = true;
  return message;
}

// A task reads only the fields that bear on it, so the others are refused.
JobSpec read_question_message(const Json& message) {
  Fields fields(message);
  JobSpec spec;
  TableSpec& table = spec.table.emplace();
  const auto text = [&](std::string_view name) {
    const std::string* value = fields.string(name);
    return value != nullptr ? std::optional(*value) : std::nullopt;
  };
  table.prompt = text("prompt").value_or("");
  if (table.prompt.empty()) fields.refuse("prompt", "is empty");
  table.truncate_column = text("truncate").value_or("");
  spec.adapter = text("adapter").value_or("");
  table.embed = fields.boolean("embed").value_or(false);
  if (table.embed) {
    const std::string pooling = text("pooling").value_or("last");
    if (pooling != "last" && pooling != "mean") fields.refuse("pooling", "must be last or mean");
    spec.pooling = pooling == "mean" ? Pooling::mean : Pooling::last;
  } else if (table.system = text("system"); const Json* labels = fields.array("labels")) {
    if (labels->size() < 2 || !labels->front().is_string()) fields.refuse("labels", "must be two strings or more");
    table.labels = parse_labels(dump_json(*labels));
  } else {
    table.schema = text("schema").value_or("");
    read_question_sampling(fields, spec);
  }
  try {
    fields.refuse_unread();
  } catch (const Error& error) {
    const char* task = table.embed             ? "embeddings"
                       : !table.labels.empty() ? "labels"
                       : !table.schema.empty() ? "a schema"
                                               : "free text";
    fields.refuse(error.param(), std::string("cannot go with ") + task);
  }
  return spec;
}

Json call_message(const Call& call, const CallResult& answer) {
  Json message;
  message["prompt_token_ids"] = call.requests.front().prompt;
  message["cached_tokens"] = answer.usage().cached_tokens;
  if (call.format.endpoint == Endpoint::embeddings) {
    message["embedding"] = std::move(response_body(call, answer, "", 0)["data"][0]["embedding"]);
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

// The result travels as text, so that it reaches a journal spelled as it would be in one process.
Json row_message(const RowReply& reply, bool has_schema) {
  Json message;
  message["json"] = reply.result.json;
  if (has_schema) message["text"] = split_json_object(reply.result.json).find("output");
  message["finish_reason"] = outcome_name(reply.result.outcome);
  message["truncated"] = reply.result.truncated;
  message["usage"] = Json::array({reply.usage.prompt_tokens, reply.usage.cached_tokens, reply.usage.output_tokens});
  return message;
}

RowReply read_row_message(const Json& message) {
  const auto* outcome = std::ranges::find(kOutcomeNames, message.at("finish_reason").get<std::string>());
  MILLRACE_CHECK(outcome != std::end(kOutcomeNames));
  const auto usage = message.at("usage").get<std::vector<int64_t>>();
  return {{static_cast<Outcome>(outcome - kOutcomeNames), message.at("truncated").get<bool>(),
           message.at("json").get<std::string>()},
          {usage.at(0), usage.at(1), usage.at(2)}};
}

Json error_message(const Error& error) {
  Json message;
  message["message"] = error.what();
  message["kind"] = kErrorKindNames[static_cast<int>(error.kind())];
  message["code"] = error.code();
  return message;
}

Error read_error_message(const Json& message) {
  return Error(message.at("message").get<std::string>(), ErrorKind::invalid_request, "",
               message.at("code").get<std::string>());
}

}  // namespace millrace
