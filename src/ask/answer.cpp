#include "ask/answer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cstring>

#include "base/base64.h"
#include "base/json.h"
#include "openai/response.h"

namespace millrace {
namespace {

constexpr std::string_view kErrorKindNames[] = {"failure", "usage", "invalid_request"};

template <typename T>
T read_number(std::string_view text) {
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) fail("an answer holds a bad number");
  return number;
}

template <typename T>
std::vector<T> read_numbers(std::string_view list) {
  if (list.size() < 2) fail("an answer holds a bad list");
  std::vector<T> numbers;
  for (size_t start = 1, end = 0; start + 1 < list.size(); start = end + 1) {
    end = std::min(list.find(',', start), list.size() - 1);
    numbers.push_back(read_number<T>(list.substr(start, end - start)));
  }
  return numbers;
}

std::vector<float> read_vector(std::string_view quoted) {
  const std::optional<std::string> bytes = decode_base64(quoted.substr(1, quoted.size() - 2));
  if (!bytes || bytes->size() % sizeof(float) != 0) fail("an answer holds a bad vector");
  std::vector<float> vector(bytes->size() / sizeof(float));
  if (!vector.empty()) std::memcpy(vector.data(), bytes->data(), bytes->size());
  return vector;
}

Error read_error(const JsonMembers& members) {
  const auto text = [&](std::string_view key) { return json_value_text(members.find(key)); };
  const auto* kind = std::ranges::find(kErrorKindNames, text("kind"));
  return Error(
      text("error"),
      kind == std::end(kErrorKindNames) ? ErrorKind::invalid_request : static_cast<ErrorKind>(kind - kErrorKindNames),
      text("param"), text("code"));
}

}  // namespace

std::string_view finish_name(const Answer& answer) {
  return answer.finish == FinishReason::length       ? "length"
         : answer.finish == FinishReason::repetition ? "repetition"
         : answer.has_cut_string                     ? kFieldCut
                                                     : "stop";
}

std::string answer_text(const Answer& answer) {
  if (const auto* text = std::get_if<std::string>(&answer.value)) return *text;
  if (const auto* json = std::get_if<JsonText>(&answer.value)) return json_value_text(json->text);
  return "";
}

std::string encode_answer(const Answer& answer) {
  const Usage& usage = answer.usage;
  std::string json = fmt::format(R"({{"tokens":[{},{},{},{}])", usage.prompt_tokens, usage.cached_tokens,
                                 usage.output_tokens, answer.reasoning_tokens);
  const auto add = [&](std::string_view key, std::string_view value) { (((json += ",\"") += key) += "\":") += value; };
  const auto add_text = [&](std::string_view key, std::string_view text) {
    if (!text.empty()) add(key, json_string(text));
  };
  if (const std::optional<Error>& error = answer.error) {
    add("error", json_string(error->what()));
    add_text("code", error->code());
    add_text("param", error->param());
    if (error->kind() != ErrorKind::invalid_request) add_text("kind", kErrorKindNames[static_cast<int>(error->kind())]);
  } else if (const auto* text = std::get_if<std::string>(&answer.value)) {
    add("text", json_string(*text));
  } else if (const auto* object = std::get_if<JsonText>(&answer.value)) {
    add("json", object->text);
  } else if (const auto* vector = std::get_if<std::vector<float>>(&answer.value)) {
    add("vector", '"' + encode_base64(std::as_bytes(std::span(*vector))) + '"');
  } else {
    add("cuts", fmt::format("[{}]", fmt::join(std::get<Cuts>(answer.value).starts, ",")));
  }
  if (answer.confidence) add("confidence", fmt::format("{}", *answer.confidence));
  if (answer.runner_up) {
    add("runner_up", json_string(answer.runner_up->first));
    add("runner_up_confidence", fmt::format("{}", answer.runner_up->second));
  }
  if (answer.labels_probability) add("labels_probability", fmt::format("{:.4}", *answer.labels_probability));
  add_text("reasoning", answer.reasoning);
  if (finish_name(answer) != "stop") add_text("finish", finish_name(answer));
  if (answer.truncated) add("truncated", "true");
  return json += '}';
}

Answer decode_answer(std::string_view json) {
  const JsonMembers object = split_json_object(json);
  Answer answer;
  for (const auto& [key, value] : object.members) {
    if (key == "tokens") {
      const std::vector<int64_t> counts = read_numbers<int64_t>(value);
      if (counts.size() != 4) fail("an answer holds bad counts of tokens");
      answer.usage = {counts[0], counts[1], counts[2]};
      answer.reasoning_tokens = counts[3];
    }
    if (key == "error") answer.error = read_error(object);
    if (key == "text") answer.value = json_value_text(value);
    if (key == "json") answer.value = JsonText{std::string(value)};
    if (key == "vector") answer.value = read_vector(value);
    if (key == "cuts") answer.value = Cuts{read_numbers<uint32_t>(value)};
    if (key == "confidence") answer.confidence = read_number<double>(value);
    if (key == "runner_up")
      answer.runner_up = {json_value_text(value), read_number<double>(object.find("runner_up_confidence"))};
    if (key == "labels_probability") answer.labels_probability = read_number<double>(value);
    if (key == "reasoning") answer.reasoning = json_value_text(value);
    if (key == "finish") answer.has_cut_string = json_value_text(value) == kFieldCut;
    if (key == "finish" && !answer.has_cut_string)
      answer.finish = value == R"("length")" ? FinishReason::length : FinishReason::repetition;
    if (key == "truncated") answer.truncated = true;
  }
  if (!object.is_whole || answer.error.has_value() != (answer.value.index() == 0)) fail("an answer is not whole");
  return answer;
}

void require_whole(std::string_view shape, FinishReason finish, size_t tokens) {
  if (finish == FinishReason::repetition) {
    throw Error(fmt::format("the {} only repeated itself, and was stopped after {} tokens", shape, tokens),
                ErrorKind::invalid_request, "stop_on_repetition", "repetition");
  }
  if (finish != FinishReason::stop) {
    throw Error(
        fmt::format("the {} was cut off by the token limit (finish_reason length) after {} tokens", shape, tokens),
        ErrorKind::invalid_request, "max_tokens", "length");
  }
}

}  // namespace millrace
