#include "ask/server_calls.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/decimal.h"
#include "base/json.h"
#include "base/names.h"
#include "engine/pooled.h"
#include "grammar/grammar.h"
#include "openai/logprobs.h"

namespace millrace {
namespace {

constexpr size_t kMostStopStrings = 4;  // OpenAI's limit. The others are applied to the answer.
constexpr int kLabelFrameTokens = 32;

Json held_to(Json schema, bool is_strict) {
  Json format = {{"name", "answer"}, {"schema", std::move(schema)}};
  if (is_strict) format["strict"] = true;
  return {{"type", "json_schema"}, {"json_schema", std::move(format)}};
}

Json label_schema(const Question& question) {
  const Json label = {{"type", "string"}, {"enum", label_names(question.labels)}};
  return {{"type", "object"},
          {"properties", {{"label", label}}},
          {"required", Json::array({"label"})},
          {"additionalProperties", false}};
}

int64_t count_at(const Json& response, const char* pointer) {
  const Json::json_pointer path(pointer);
  return response.contains(path) && response[path].is_number_unsigned()
             ? std::min(response[path].get<uint64_t>(), uint64_t{1} << 40)
             : 0;
}

// The usage, and how the choices ended.
Answer read_common(const Json& response) {
  Answer answer{.usage = {count_at(response, "/usage/prompt_tokens"),
                          count_at(response, "/usage/prompt_tokens_details/cached_tokens"),
                          count_at(response, "/usage/completion_tokens")}};
  if (response.value("object", Json()) == "response") {
    answer.usage = {count_at(response, "/usage/input_tokens"),
                    count_at(response, "/usage/input_tokens_details/cached_tokens"),
                    count_at(response, "/usage/output_tokens")};
    const Json& status = response.at("status");
    if (status == "incomplete") answer.finish = FinishReason::length;
    if (status != "incomplete" && status != "completed")
      fail_request("", "the answer's status is {}", dump_json(status));
    return answer;
  }
  if (!response.contains("choices") && response.at(response.contains("results") ? "results" : "data").is_array())
    return answer;
  for (const Json& choice : response.at("choices")) {
    const Json reason = choice.value("finish_reason", Json());
    if (reason == "length") answer.finish = FinishReason::length;
    if (reason == "error" || reason == "abort" || reason == "content_filter")
      fail_request("", "the answer's finish reason is {}", dump_json(reason));
  }
  return answer;
}

// The probability of the tokens that spell `value`, a part of `text`.
std::optional<double> probability_of(std::string_view value, std::string_view text, const Json& choice) {
  const Json::json_pointer path("/logprobs/content");
  if (!choice.contains(path) || !choice[path].is_array()) return std::nullopt;
  const size_t start = value.data() - text.data();
  double logprob = 0;
  size_t at = 0;
  for (const Json& token : choice[path]) {
    const Json bytes = token.value("bytes", Json());
    const size_t size = bytes.is_array() ? bytes.size() : token.at("token").get_ref<const std::string&>().size();
    if (at + size > start && at < start + value.size()) logprob += token.at("logprob").get<double>();
    at += size;
  }
  return at >= start + value.size()
             ? std::optional(shortest_decimal(static_cast<float>(std::exp(std::min(logprob, 0.0)))))
             : std::nullopt;
}

// A server that takes no notice of response_format may still write a bare label.
void read_label(const Question& question, std::string_view text, const Json& choice, Answer& answer) {
  std::string_view value = split_json_object(text).find("label");
  if (value.empty()) value = trim_spaces(text);
  const std::string name =
      value.starts_with('"') && skip_json_value(value, 0) == value.size() ? json_value_text(value) : std::string(value);
  const LabelFinder finder(question.labels);
  int label = finder.find(name);
  if (label < 0 && name.ends_with('.')) label = finder.find(name.substr(0, name.size() - 1));
  if (label < 0)
    throw Error("the server's answer is none of the labels", ErrorKind::invalid_request, "", "not_a_label");
  answer.value = question.labels[label].name;
  answer.confidence = probability_of(value, text, choice);
  answer.finish = FinishReason::stop;
}

void read_reply(const Question& question, const Json& choice, Answer& answer) {
  const Json& message = choice.at("message");
  if (message.value("refusal", Json()).is_string() && message.value("content", Json()).is_null())
    fail_request("", "the server's model refused to answer");
  const std::string content = message.at("content").is_null() ? "" : message["content"].get<std::string>();
  std::string_view text = content;
  for (const char* key : {"reasoning", "reasoning_content"}) {
    if (message.value(key, Json()).is_string()) answer.reasoning = message[key];
  }
  if (trim_spaces(text).starts_with("<think>")) {  // From a server that leaves reasoning in the content.
    const size_t open = text.find('>') + 1;
    const size_t close = std::min(text.find("</think>"), text.size());
    answer.reasoning = trim_spaces(text.substr(open, close - open));
    text = trim_spaces(text.substr(std::min(close + 8, text.size())));
  }
  if (question.wanted == Wanted::label)
    return read_label(question, text, text.size() == content.size() ? choice : Json::object(), answer);
  if (question.wanted == Wanted::object) {
    require_whole("JSON", answer.finish, answer.usage.output_tokens);
    SchemaCheck(parse_json(question.schema, "--schema")).require_valid(text);
    answer.value = JsonText{on_one_line(trim_spaces(text))};
    return;
  }
  for (const std::string& stop : question.stop) {
    if (text.find(stop) != text.npos) answer.finish = FinishReason::stop;
    text = text.substr(0, text.find(stop));
  }
  answer.value = std::string(text);
}

std::vector<float> read_unit_vector(const Json& response) {
  auto vector = response.at("data").at(0).at("embedding").get<std::vector<float>>();
  const double length = std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
  if (!std::isnormal(length)) fail_request("", "the server's vector is empty, zero or not finite");
  if (std::abs(length - 1) < 1e-5) return vector;
  for (float& value : vector) value = static_cast<float>(value / length);
  return vector;
}

Answer read_response(std::string_view text, const std::function<void(const Json&, Answer&)>& fill) {
  const Json response = parse_json(text, "the server's answer");
  Answer answer;
  try {
    answer = read_common(response);
    fill(response, answer);
  } catch (const Json::exception& error) {
    fail("the server's answer is not in OpenAI's format: {}", error.what());
  } catch (const Error& error) {
    answer.error = error;
  }
  return answer;
}

}  // namespace

void check_for_server(const Question& question) {
  const std::pair<bool, const char*> needs_engine[] = {{question.overflow == Overflow::truncate, "--truncate"},
                                                       {question.overflow == Overflow::split, "--chunk"},
                                                       {!question.regex.empty(), "--regex"},
                                                       {question.ignore_eos, "--ignore-eos"},
                                                       {question.stop_on_repetition, "--stop-on-repetition"},
                                                       {question.greedy_labels, "--label-search"},
                                                       {question.thinking_tokens > 0, "--thinking"},
                                                       {!question.adapter.empty(), "--adapter"},
                                                       {question.pair.has_value(), "--pair"},
                                                       {question.shows_runner_up, "--runner-up"},
                                                       {!question.calibration.empty(), "--calibrate"},
                                                       {!question.prompt_name.empty(), "--prompt-name"}};
  for (const auto& [is_given, flag] : needs_engine) {
    if (is_given) fail_usage("{} cannot go with --url", flag);
  }
}

CallInquiry call_for_row(const RowInquiry& row, const std::string& model, uint64_t seed) {
  const Question& question = *row.question;
  Json body = {{"model", model}};
  if (question.wanted == Wanted::vector) {
    body["input"] = question.prompt.fill(row.values);
    if (question.dimensions) body["dimensions"] = *question.dimensions;
    if (question.pooling) body["pooling"] = pooling_name(*question.pooling);
    return {Endpoint::embeddings, dump_json(body)};
  }
  body["messages"] = question.messages(row.values);
  body["temperature"] = shortest_decimal(question.temperature);
  if (question.wanted == Wanted::label) {
    const size_t longest =
        std::ranges::max(question.labels, {}, [](const Label& label) { return label.name.size(); }).name.size();
    body["max_tokens"] = kLabelFrameTokens + longest;
    body["logprobs"] = true;
    body["response_format"] = held_to(label_schema(question), /*is_strict=*/true);
    return {Endpoint::chat, dump_json(body)};
  }
  body["max_tokens"] = question.max_tokens.value_or(kUsualMaxTokens);
  if (question.samples()) {
    if (question.top_p) body["top_p"] = shortest_decimal(*question.top_p);
    body["seed"] = seed >> 33;  // Every server takes 31 bits.
  }
  for (size_t i = 0; i < std::min(question.stop.size(), kMostStopStrings); ++i)
    body["stop"].push_back(question.stop[i]);
  if (question.wanted == Wanted::object)
    body["response_format"] = held_to(parse_json(question.schema, "--schema"), /*is_strict=*/false);
  return {Endpoint::chat, dump_json(body)};
}

Answer answer_for_row(const Question& question, std::string_view response) {
  return read_response(response, [&](const Json& body, Answer& answer) {
    if (question.wanted == Wanted::vector) {
      answer.value = read_unit_vector(body);
    } else {
      read_reply(question, body.at("choices").at(0), answer);
    }
  });
}

Answer answer_for_call(std::string_view response) {
  return read_response(
      response, [&](const Json&, Answer& answer) { answer.value = JsonText{on_one_line(trim_spaces(response))}; });
}

}  // namespace millrace
