#include "ask/question.h"

#include <utility>

#include "base/json.h"
#include "base/json_optional.h"
#include "grammar/describe.h"

namespace millrace {
namespace {

void replace_all(std::string& text, std::string_view placeholder, std::string_view value) {
  for (size_t at = 0; (at = text.find(placeholder, at)) != std::string::npos; at += value.size()) {
    text.replace(at, placeholder.size(), value);
  }
}

// The members that JSON holds as they are.
void visit_plain_members(auto& question, const auto& visit) {
  visit("wanted", question.wanted);
  visit("system", question.system);
  visit("adapter", question.adapter);
  visit("overflow", question.overflow);
  visit("shortened", question.shortened);
  visit("greedy_labels", question.greedy_labels);
  visit("schema", question.schema);
  visit("regex", question.regex);
  visit("max_tokens", question.max_tokens);
  visit("temperature", question.temperature);
  visit("top_p", question.top_p);
  visit("stop", question.stop);
  visit("ignore_eos", question.ignore_eos);
  visit("stop_on_repetition", question.stop_on_repetition);
  visit("thinking_tokens", question.thinking_tokens);
  visit("pooling", question.pooling);
  visit("dimensions", question.dimensions);
  visit("prompt_name", question.prompt_name);
  visit("is_pooled", question.is_pooled);
  visit("shows_runner_up", question.shows_runner_up);
}

template <typename T>
concept Optional = requires(T value) { value.has_value(); };

}  // namespace

std::optional<std::string> Question::system_text() const {
  std::optional<std::string> text = system;
  if (text && !labels.empty()) replace_all(*text, "{labels}", list_labels(labels));
  if (text && !schema.empty() && text->find("{schema}") != text->npos) replace_all(*text, "{schema}", schema_text());
  return text;
}

std::vector<std::string> Question::placeholders() const {
  std::vector<std::string> names = prompt.names();
  if (pair) names.insert(names.end(), pair->names().begin(), pair->names().end());
  return names;
}

std::optional<std::string> Question::second_text(std::span<const std::string> values) const {
  return pair ? std::optional(pair->fill(values.subspan(prompt.names().size()))) : std::nullopt;
}

std::string Question::schema_text() const { return describe_schema(parse_json(schema, "--schema")); }

Json Question::messages(std::span<const std::string> values) const {
  Json messages = Json::array();
  const auto add = [&](const char* role, std::string content) {
    Json& message = messages.emplace_back();
    message["role"] = role;
    message["content"] = std::move(content);
  };
  if (system) add("system", *system_text());
  for (const Example& example : examples) {
    add("user", example.prompt);
    add("assistant", example.reply);
  }
  add("user", prompt.fill(values));
  return messages;
}

Json question_json(const Question& question) {
  Json json = {{"prompt", question.prompt.spell()}, {"labels", Json::array()}, {"examples", Json::array()}};
  for (const Label& label : question.labels) json["labels"].push_back(Json::array({label.name, label.description}));
  for (const Example& shot : question.examples) json["examples"].push_back(Json::array({shot.prompt, shot.reply}));
  for (const Example& row : question.calibration) json["calibration"].push_back(Json::array({row.prompt, row.reply}));
  if (question.pair) json["pair"] = question.pair->spell();
  visit_plain_members(question, [&]<typename T>(const char* name, const T& member) {
    if constexpr (Optional<T>) {
      json[name] = value_or_null(member);
    } else {
      json[name] = member;
    }
  });
  return json;
}

Question read_question_json(const Json& json) {
  Question question{.prompt = PromptTemplate(json.at("prompt").get<std::string>())};
  for (const Json& label : json.at("labels")) question.labels.push_back({label.at(0), label.at(1)});
  for (const Json& example : json.at("examples")) question.examples.push_back({example.at(0), example.at(1)});
  for (const Json& row : json.value("calibration", Json::array()))
    question.calibration.push_back({row.at(0), row.at(1)});
  if (json.contains("pair")) question.pair.emplace(json["pair"].get<std::string>());
  visit_plain_members(question, [&]<typename T>(const char* name, T& member) {
    if constexpr (Optional<T>) {
      if (!json.at(name).is_null()) member = json[name].template get<typename T::value_type>();
    } else {
      member = json.at(name).template get<T>();
    }
  });
  return question;
}

}  // namespace millrace
