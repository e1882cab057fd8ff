#include "openai/responses_request.h"

#include <fmt/format.h>

#include <climits>
#include <utility>

#include "base/json.h"
#include "openai/fields.h"

namespace millrace {
namespace {

constexpr std::string_view kNeedsState =
    "needs stored state, which this server does not keep: send the whole conversation as 'input'";

std::string required_text(Fields& fields, std::string_view name) {
  fields.required(name);
  return *fields.string(name);
}

// A string, or an array of parts that are all text.
std::string text_of_content(Fields& item, std::string_view name, const std::string& path) {
  const Json& content = item.required(name);
  if (content.is_string()) return content;
  std::string text;
  for (const Json& entry : *item.array(name)) {
    Fields part(entry, fmt::format("{}.{}", path, name));
    const std::string type = required_text(part, "type");
    if (type != "input_text" && type != "output_text" && type != "refusal")
      part.refuse("type", fmt::format("is {:.40}, and this server reads only text", type));
    (text += text.empty() ? "" : "\n") += required_text(part, type == "refusal" ? "refusal" : "text");
  }
  return text;
}

void add_input_item(const Json& given, const std::string& path, Json& messages) {
  Fields item(given, path);
  const std::string type = item.string("type") != nullptr ? *item.string("type") : "message";
  if (type == "message") {
    const std::string role = required_text(item, "role");
    messages.push_back(
        {{"role", role == "developer" ? "system" : role}, {"content", text_of_content(item, "content", path)}});
  } else if (type == "function_call") {
    if (messages.empty() || messages.back()["role"] != "assistant") messages.push_back({{"role", "assistant"}});
    const Json function = {{"name", required_text(item, "name")}, {"arguments", required_text(item, "arguments")}};
    messages.back()["tool_calls"].push_back(
        {{"id", required_text(item, "call_id")}, {"type", "function"}, {"function", function}});
  } else if (type == "function_call_output") {
    messages.push_back({{"role", "tool"},
                        {"tool_call_id", required_text(item, "call_id")},
                        {"content", text_of_content(item, "output", path)}});
  } else if (type != "reasoning") {  // Chat templates leave out the reasoning of earlier turns.
    item.refuse("type", type == "item_reference" ? std::string(kNeedsState)
                                                 : fmt::format("is {:.40}, which this server does not offer", type));
  }
}

Json read_input(Fields& body) {
  Json messages = Json::array();
  if (const std::string* instructions = body.string("instructions"))
    messages.push_back({{"role", "system"}, {"content", *instructions}});
  if (const Json& input = body.required("input"); input.is_string()) {
    messages.push_back({{"role", "user"}, {"content", input}});
    return messages;
  }
  size_t index = 0;
  for (const Json& item : *body.array("input")) add_input_item(item, fmt::format("input[{}]", index++), messages);
  return messages;
}

// Chat has everything but the type one level further in.
Json nested_as(const Json& flat, const std::string& path, const char* type) {
  Fields fields(flat, path);
  const std::string given = required_text(fields, "type");
  if (given != type)
    fields.refuse("type", fmt::format("is {:.40}: this server runs no hosted or custom tools, only functions", given));
  Json inner = flat;
  inner.erase("type");
  return {{"type", type}, {type, std::move(inner)}};
}

void read_text_options(Fields& body, Json& chat) {
  const Json* given = body.object("text");
  if (given == nullptr) return;
  Fields text(*given, "text");
  if (const Json* format = text.object("format")) {
    chat["response_format"] =
        format->value("type", Json()) == "json_schema" ? nested_as(*format, "text.format", "json_schema") : *format;
  }
  text.only("verbosity", R"("medium")");
  text.refuse_unread();
}

void refuse_state(Fields& body) {
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    if (body.any(name) != nullptr) body.refuse(name, kNeedsState);
  }
  for (const char* name : {"store", "background"}) {
    if (body.boolean(name) == true) body.refuse(name, kNeedsState);
  }
  body.only("truncation", R"("disabled")");
  body.only("top_logprobs", "0");
  const Json* included = body.array("include");
  // There is none to include: a later turn needs nothing of this one's reasoning.
  if (included != nullptr && *included != Json::array({"reasoning.encrypted_content"})) body.only("include", "[]");
}

}  // namespace

Json chat_body_of_responses(Fields& body, Json& settings) {
  refuse_state(body);
  Json chat = {{"messages", read_input(body)}, {"reasoning_effort", "none"}};
  for (const char* name :
       {"temperature", "top_p", "stream", "parallel_tool_calls", "top_k", "min_p", "seed", "stop", "ignore_eos",
        "logit_bias", "repetition_penalty", "chat_template_kwargs", "structured_outputs"}) {
    if (const Json* value = body.any(name)) chat[name] = *value;
  }
  if (const std::optional<int> limit = body.integer("max_output_tokens", 1, INT_MAX)) chat["max_tokens"] = *limit;
  if (const Json* given = body.object("reasoning")) {
    Fields reasoning(*given, "reasoning");
    chat["reasoning_effort"] = reasoning.string("effort") != nullptr ? *reasoning.string("effort") : "medium";
    reasoning.string("summary");  // The reasoning itself is given.
    reasoning.refuse_unread();
  }
  if (const Json* options = body.object("stream_options")) {
    Fields stream(*options, "stream_options");
    stream.only("include_obfuscation", "false");
    stream.refuse_unread();
  }
  read_text_options(body, chat);
  if (const Json* tools = body.array("tools")) {
    for (const Json& tool : *tools) {
      Json nested = nested_as(tool, fmt::format("tools[{}]", chat["tools"].size()), "function");
      chat["tools"].push_back(std::move(nested));
    }
  }
  if (const Json* choice = body.any("tool_choice"))
    chat["tool_choice"] = choice->is_object() ? nested_as(*choice, "tool_choice", "function") : *choice;

  settings = {{"instructions", nullptr},
              {"max_output_tokens", nullptr},
              {"metadata", Json::object()},
              {"parallel_tool_calls", true},
              {"previous_response_id", nullptr},
              {"reasoning", nullptr},
              {"store", false},
              {"temperature", nullptr},
              {"text", {{"format", {{"type", "text"}}}}},
              {"tool_choice", "auto"},
              {"tools", Json::array()},
              {"top_p", nullptr},
              {"truncation", "disabled"}};
  for (const auto& [name, value] : settings.items()) {
    if (const Json* given = body.any(name)) value = *given;
  }
  return chat;
}

}  // namespace millrace
