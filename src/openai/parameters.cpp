#include "openai/parameters.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <climits>
#include <cmath>

#include "base/json.h"
#include "engine/engine.h"
#include "openai/fields.h"

namespace millrace {
namespace {

std::vector<LogitBias> read_logit_bias(Fields& body, int vocab_size) {
  std::vector<LogitBias> biases;
  const Json* object = body.object("logit_bias");
  if (object == nullptr) return biases;
  for (const auto& [key, value] : object->get_ref<const Json::object_t&>()) {
    Token token = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, token).ptr != end || token < 0 || token >= vocab_size) {
      body.refuse("logit_bias", fmt::format("must have token ids from 0 to {} as its keys", vocab_size - 1));
    }
    if (!value.is_number() || std::abs(value.get<double>()) > 100) {
      body.refuse("logit_bias", "must have numbers from -100 to 100 as its values");
    }
    biases.push_back({token, value.get<float>()});
  }
  std::ranges::sort(biases, {}, &LogitBias::token);
  if (std::ranges::adjacent_find(biases, {}, &LogitBias::token) != biases.end()) {
    body.refuse("logit_bias", "names a token twice");
  }
  return biases;
}

SamplingParams read_sampling(Fields& body, const EngineInfo& info) {
  SamplingParams params = info.default_sampling;
  params.temperature = body.number("temperature", 0, 100).value_or(params.temperature);
  params.top_k = std::max(0, body.integer("top_k", -1, INT_MAX).value_or(params.top_k));
  params.top_p = body.number("top_p", 0, 1).value_or(params.top_p);
  if (params.top_p == 0) {  // OpenAI allows it: only the likeliest token is left.
    params.top_p = 1;
    params.top_k = 1;
  }
  params.min_p = body.number("min_p", 0, 1).value_or(params.min_p);
  params.repetition_penalty = body.number("repetition_penalty", 0.01, 100).value_or(params.repetition_penalty);
  params.frequency_penalty = body.number("frequency_penalty", -2, 2).value_or(params.frequency_penalty);
  params.presence_penalty = body.number("presence_penalty", -2, 2).value_or(params.presence_penalty);
  params.logit_bias = read_logit_bias(body, info.vocab_size);
  if (const Json* seed = body.any("seed")) {
    if (!seed->is_number_integer()) body.refuse("seed", "must be a 64-bit integer");
    params.seed = seed->get<uint64_t>();
  }
  return params;
}

std::vector<std::string> read_stop_strings(Fields& body) {
  std::vector<std::string> strings;
  const Json* stop = body.any("stop");
  if (stop == nullptr) return strings;
  if (stop->size() > kMaxStopStrings) body.refuse("stop", fmt::format("holds more than {} strings", kMaxStopStrings));
  for (const Json& item : *stop) {  // A lone string iterates as itself.
    if (stop->is_object() || !item.is_string()) body.refuse("stop", "must be a string or an array of strings");
    const auto& text = item.get_ref<const std::string&>();
    if (text.empty() || text.size() > kMaxStopBytes) {
      body.refuse("stop", fmt::format("must hold strings of 1 to {} bytes", kMaxStopBytes));
    }
    strings.push_back(text);
  }
  return strings;
}

std::optional<Constraint> read_response_format(const Json& object) {
  Fields format(object, "response_format");
  const std::string* type = format.string("type");
  if (type == nullptr || (*type != "text" && *type != "json_object" && *type != "json_schema")) {
    format.refuse("type", "must be text, json_object or json_schema");
  }
  if (*type != "json_schema") {
    format.refuse_unread();
    return *type == "text" ? std::nullopt : std::optional(Constraint{.source = R"({"type":"object"})"});
  }
  Fields wrapper(format.required("json_schema"), "response_format.json_schema");
  format.refuse_unread();
  wrapper.string("name");
  wrapper.string("description");
  wrapper.boolean("strict");  // A schema is always enforced.
  const Json& schema = wrapper.required("schema");
  wrapper.refuse_unread();
  return Constraint{.source = dump_json(schema)};
}

// One of vLLM's fields, under its older name with the prefix "guided_" or under its newer.
void read_guide(Fields& holder, const std::string& prefix, std::vector<Constraint>& found) {
  if (const Json* schema = holder.any(prefix + "json"))
    found.push_back({.source = schema->is_string() ? schema->get<std::string>() : dump_json(*schema)});
  if (const std::string* regex = holder.string(prefix + "regex")) found.push_back({Constraint::Kind::regex, *regex});
  const Json* choices = holder.array(prefix + "choice");
  if (choices == nullptr) return;
  if (choices->empty() || !std::ranges::all_of(*choices, &Json::is_string))
    holder.refuse(prefix + "choice", "must hold one or more strings");
  std::string regex;
  for (const Json& choice : *choices) {
    regex += '|';
    for (const char c : choice.get_ref<const std::string&>())
      (regex += std::ispunct(static_cast<unsigned char>(c)) != 0 ? "\\" : "") += c;
  }
  found.push_back({Constraint::Kind::regex, regex.substr(1)});
}

}  // namespace

Generate read_generate(Fields& body, const EngineInfo& info) {
  Generate task;
  task.sampling = read_sampling(body, info);
  task.n = body.integer("n", 1, kMaxChoicesPerPrompt).value_or(1);
  task.max_tokens = body.integer("max_tokens", 0, INT_MAX);
  if (const auto limit = body.integer("max_new_tokens", 0, INT_MAX)) {
    if (task.max_tokens.value_or(*limit) != limit) body.refuse("max_new_tokens", "differs from 'max_tokens'");
    task.max_tokens = limit;
  }
  task.prompt_logprobs = body.integer("prompt_logprobs", 0, kMaxTopLogprobs);
  task.min_tokens = body.integer("min_tokens", 0, INT_MAX).value_or(0);
  task.stop = read_stop_strings(body);
  if (const Json* ids = body.array("stop_token_ids")) {
    task.stop_tokens = read_token_ids(*ids, "stop_token_ids", info.vocab_size);
  }
  task.ignore_eos = body.boolean("ignore_eos").value_or(false);
  task.stop_on_repetition = body.boolean("stop_on_repetition").value_or(false);
  task.skip_special_tokens = body.boolean("skip_special_tokens").value_or(true);

  body.only("best_of", std::to_string(task.n));
  body.only("num_beams", "1");
  body.only("use_beam_search", "false");
  body.only("length_penalty", "1");
  body.only("include_stop_str_in_output", "false");
  body.only("bad_words", "[]");
  return task;
}

std::optional<Constraint> read_constraint(Fields& body) {
  std::vector<Constraint> found;
  if (const Json* format = body.any("response_format")) {
    if (std::optional<Constraint> held = read_response_format(*format)) found.push_back(std::move(*held));
  }
  read_guide(body, "guided_", found);
  if (const Json* structured = body.any("structured_outputs")) {
    Fields outputs(*structured, "structured_outputs");
    read_guide(outputs, "", found);
    if (outputs.boolean("json_object") == true) found.push_back(*read_response_format({{"type", "json_object"}}));
    outputs.refuse_unread();
  }
  if (found.size() > 1)
    body.refuse("response_format",
                "and the fields of 'structured_outputs' and 'guided_*' exclude each other: give one");
  return found.empty() ? std::nullopt : std::optional(std::move(found.front()));
}

std::vector<const Json*> list_prompts(Fields& body, std::string_view name, int choices) {
  const Json& value = body.required(name);
  if (value.is_array() && value.empty()) body.refuse(name, "is empty");
  if (!value.is_array() || value.front().is_number()) {
    if (!value.is_array() && !value.is_string()) body.refuse(name, "must be a string or an array");
    return {&value};
  }
  if (value.size() * choices > kMaxSequencesPerCall) {
    body.refuse(name,
                fmt::format("asks for {} results; the limit is {}", value.size() * choices, kMaxSequencesPerCall));
  }
  std::vector<const Json*> prompts;
  for (const Json& item : value) {
    if (!item.is_string() && !item.is_array()) body.refuse(name, "must hold strings, token ids or arrays of token ids");
    prompts.push_back(&item);
  }
  return prompts;
}

std::vector<Token> read_token_ids(const Json& ids, std::string_view param, int vocab_size) {
  std::vector<Token> tokens;
  tokens.reserve(ids.size());
  for (const Json& id : ids.get_ref<const Json::array_t&>()) {
    if (!id.is_number_integer() || id.get<uint64_t>() >= static_cast<uint64_t>(vocab_size)) {
      fail_request(param, "item {} of '{}' is not a token id from 0 to {}", tokens.size(), param, vocab_size - 1);
    }
    tokens.push_back(id.get<Token>());
  }
  return tokens;
}

}  // namespace millrace
