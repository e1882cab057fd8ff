#include "text/messages.h"

#include <algorithm>
#include <utility>

#include "base/json.h"

namespace millrace {
namespace {

constexpr std::string_view kParagraphBreak = "\n\n";

std::string indexed(std::string name, size_t index, std::string_view rest = "") {
  return std::move(name.append("[").append(std::to_string(index)).append("]").append(rest));
}

[[noreturn]] void refuse_field(size_t index, std::string_view field, std::string_view problem) {
  const std::string path = indexed("messages", index, field);
  fail_request(path, "{} {}", path, problem);
}

const std::string* string_member(const Json& object, const char* key) {
  const auto member = object.find(key);
  return member == object.end() ? nullptr : member->get_ptr<const std::string*>();
}

std::string read_role(const Json& message, size_t index) {
  if (const std::string* role = string_member(message, "role")) {
    if (*role == "developer") return "system";
    for (const char* known : {"user", "system", "assistant", "tool", "ipython"}) {
      if (*role == known) return *role;
    }
  }
  refuse_field(index, ".role", "must be system, developer, user, assistant or tool");
}

std::string read_content(const Json& content, size_t index) {
  if (content.is_string()) return content;
  if (!content.is_array()) refuse_field(index, ".content", "must be a string or an array of text parts");
  std::string text;
  for (size_t i = 0; i < content.size(); ++i) {
    const std::string* type = string_member(content[i], "type");
    const bool is_text = type != nullptr && (*type == "text" || *type == "refusal");
    const std::string* part = is_text ? string_member(content[i], type->c_str()) : nullptr;
    if (part == nullptr) {
      refuse_field(index, indexed(".content", i),
                   R"(must be {"type": "text", "text": "..."}: these models read only text)");
    }
    text.append(i > 0 ? "\n" : "").append(*part);
  }
  return text;
}

// OpenAI sends arguments as JSON in a string; templates expect the object.
Json read_tool_calls(Json calls, size_t index) {
  if (!calls.is_array()) refuse_field(index, ".tool_calls", "must be an array");
  for (size_t i = 0; i < calls.size(); ++i) {
    Json& call = calls[i];
    if (!call.contains("function") || string_member(call["function"], "name") == nullptr) {
      refuse_field(index, indexed(".tool_calls", i, ".function"), "must be an object with a name");
    }
    Json& arguments = call["function"]["arguments"];
    const std::string* text = arguments.get_ptr<const std::string*>();
    if (text == nullptr && !arguments.is_null()) continue;
    const std::string path = indexed("messages", index, indexed(".tool_calls", i, ".function.arguments"));
    arguments = text == nullptr || text->empty() ? Json::object() : parse_json(*text, path, ErrorKind::invalid_request);
  }
  return calls;
}

ChatMessage read_message(const Json& json, size_t index) {
  if (!json.is_object()) refuse_field(index, "", "must be an object with a role and a content");
  ChatMessage message{read_role(json, index)};
  bool has_content = false;
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    if (key == "role" || value.is_null() || (key == "tool_calls" && value.empty())) continue;
    // OpenAI reads these as the turn's content, and no template does.
    if (key == "function_call" || key == "audio") {
      refuse_field(index, "." + key, "is not supported: give 'content' or 'tool_calls'");
    }
    if (key == "content") {
      message.content = read_content(value, index);
      has_content = true;
    } else {
      message.other.emplace_back(
          jinja::Value::of_text(key, true),
          jinja::Value::from_json(key == "tool_calls" ? read_tool_calls(value, index) : value, true));
    }
  }
  if (!has_content && message.role != "assistant") refuse_field(index, ".content", "is missing");
  return message;
}

// Takes the system messages out and returns their text.
std::string extract_system_text(Conversation& conversation) {
  std::string text;
  for (const ChatMessage& message : conversation) {
    if (message.role != "system" || message.content.empty()) continue;
    text.append(text.empty() ? "" : kParagraphBreak).append(message.content);
  }
  std::erase_if(conversation, [](const ChatMessage& message) { return message.role == "system"; });
  return text;
}

}  // namespace

Conversation read_conversation(const Json& messages) {
  if (!messages.is_array() || messages.empty()) {
    fail_request("messages", "messages must be an array of at least one message");
  }
  Conversation conversation;
  conversation.reserve(messages.size());
  for (const Json& message : messages) conversation.push_back(read_message(message, conversation.size()));
  return conversation;
}

Conversation with_one_system_message(Conversation conversation) {
  std::string text = extract_system_text(conversation);
  conversation.insert(conversation.begin(), ChatMessage{"system", std::move(text)});
  return conversation;
}

Conversation with_system_in_user_turn(Conversation conversation) {
  std::string text = extract_system_text(conversation);
  if (conversation.empty() || conversation[0].role != "user") {
    conversation.insert(conversation.begin(), ChatMessage{"user", std::move(text)});
  } else if (!text.empty()) {
    conversation[0].content.insert(0, text.append(kParagraphBreak));
  }
  return conversation;
}

jinja::Value to_template_value(const Conversation& conversation) {
  thread_local const jinja::Value role_key = jinja::Value::of_text("role");
  thread_local const jinja::Value content_key = jinja::Value::of_text("content");
  jinja::List messages;
  messages.reserve(conversation.size());
  for (const ChatMessage& message : conversation) {
    jinja::Dict members = {{role_key, jinja::Value::of_text(message.role)},
                           {content_key, jinja::Value::of_text(message.content, true)}};
    members.insert(members.end(), message.other.begin(), message.other.end());
    messages.emplace_back(std::move(members));
  }
  return jinja::Value(std::move(messages));
}

}  // namespace millrace
