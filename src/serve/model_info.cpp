#include "serve/model_info.h"

#include <fmt/format.h>

#include <utility>
#include <vector>

#include "base/json.h"
#include "engine/engine.h"
#include "openai/fields.h"
#include "openai/logprobs.h"
#include "openai/parameters.h"
#include "openai/request_parser.h"
#include "text/text_model.h"

namespace millrace {
namespace {

std::shared_ptr<const TextModel> requested_text_model(const Engine& engine, Fields& body) {
  const std::string* name = body.string("model");
  if (name != nullptr && *name != engine.options().model) describe_model(engine, 0, *name);
  if (!engine.text()) fail_request("model", "this model has no tokenizer");
  return engine.text();
}

std::vector<Token> tokenize_messages(const TextModel& text, Fields& body) {
  body.only("add_special_tokens", "false");
  return text.encode_chat(body.required("messages"),
                          {.tools = body.array("tools"),
                           .template_kwargs = body.object("chat_template_kwargs"),
                           .add_generation_prompt = body.boolean("add_generation_prompt").value_or(true),
                           .continue_final_message = body.boolean("continue_final_message").value_or(false)});
}

}  // namespace

Json list_models(const Engine& engine, int64_t created) {
  const EngineOptions& options = engine.options();
  Json models;
  const auto add = [&](const std::string& name, const Json& parent) {
    models.push_back({{"id", name},
                      {"object", "model"},
                      {"created", created},
                      {"owned_by", "millrace"},
                      {"parent", parent},
                      {"max_model_len", engine.info().max_model_len}});
  };
  for (const std::string& name : options.served_model_names) add(name, nullptr);
  if (models.empty()) add(options.model, nullptr);
  for (const AdapterOption& adapter : options.adapters) add(adapter.name, served_model_name(options));
  return {{"object", "list"}, {"data", std::move(models)}};
}

Json describe_model(const Engine& engine, int64_t created, const std::string& name) {
  const Json list = list_models(engine, created);
  for (const Json& model : list["data"]) {
    if (model["id"] == name) return model;
  }
  throw Error(fmt::format("'{:.100}' is not one of the models that /v1/models lists", name), ErrorKind::invalid_request,
              "model", "model_not_found");
}

Json tokenize_body(const Engine& engine, const Json& request) {
  Fields body(request);
  const std::shared_ptr<const TextModel> text = requested_text_model(engine, body);
  std::vector<Token> tokens;
  if (const std::string* prompt = body.string("prompt")) {
    tokens = body.boolean("add_special_tokens").value_or(true) ? text->encode_prompt(*prompt)
                                                               : text->tokenizer().encode(MarkedText(*prompt, false));
  } else if (request.contains("messages")) {
    tokens = tokenize_messages(*text, body);
  } else {
    body.refuse("prompt", "or 'messages' is required");
  }
  Json answer = {{"count", tokens.size()}, {"max_model_len", engine.info().max_model_len}, {"tokens", tokens}};
  if (body.boolean("return_token_strs").value_or(false)) {
    Json& spellings = answer["token_strs"] = Json::array();
    for (const Token token : tokens) spellings.push_back(text->tokenizer().bytes(token));
  }
  body.refuse_unread();
  return answer;
}

Json detokenize_body(const Engine& engine, const Json& request) {
  Fields body(request);
  const ResponseFormat format{.text = requested_text_model(engine, body), .skip_special_tokens = false};
  const Json* ids = body.array("tokens");
  if (ids == nullptr) body.refuse("tokens", "is required");
  body.refuse_unread();
  return {{"prompt", decode_prompt(format, read_token_ids(*ids, "tokens", engine.info().vocab_size))}};
}

}  // namespace millrace
