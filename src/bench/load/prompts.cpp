#include "bench/load/prompts.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/json.h"
#include "base/log.h"

namespace millrace {
namespace {

const Json* member_of_type(const Json& object, const char* key, Json::value_t type) {
  const auto found = object.find(key);
  return found != object.end() && found->type() == type ? &*found : nullptr;
}

Json batch_line_body(std::string_view line, const std::string& where) {
  const Json request = parse_json(line, where);
  const Json* body = member_of_type(request, "body", Json::value_t::object);
  if (body != nullptr) {
    if (const Json* prompt = member_of_type(*body, "prompt", Json::value_t::string)) return {{"prompt", *prompt}};
    if (const Json* messages = member_of_type(*body, "messages", Json::value_t::array)) {
      Json row = {{"messages", *messages}};
      if (const Json* tools = member_of_type(*body, "tools", Json::value_t::array)) row["tools"] = *tools;
      return row;
    }
  }
  fail("{}: expected a `body` with `messages` or a text `prompt`", where);
}

// In ShareGPT's layout, Glaive's conversations list their functions in a string of JSON.
Json conversation_tools(const Json& conversation, const std::string& where) {
  Json tools = Json::array();
  const Json* text = member_of_type(conversation, "tools", Json::value_t::string);
  if (text == nullptr || text->get_ref<const std::string&>().empty()) return tools;
  for (const Json& function : parse_json(text->get_ref<const std::string&>(), where + ", tools")) {
    tools.push_back({{"type", "function"}, {"function", function}});
  }
  return tools;
}

// Glaive's own layout has a `system` string, which lists the functions, and one `chat` string in which the speakers
// are named. This gives its turns before any function call, in ShareGPT's layout.
Json glaive_turns(const Json& conversation, std::string_view chat) {
  Json turns = Json::array();
  const auto add = [&turns](const char* speaker, std::string_view text) {
    text = text.substr(0, text.find("<|endoftext|>"));
    text = text.substr(0, text.find_last_not_of(" \r\n") + 1);
    turns.push_back({{"from", speaker}, {"value", text}});
  };
  if (const Json* system = member_of_type(conversation, "system", Json::value_t::string)) {
    const std::string_view text = system->get_ref<const std::string&>();
    add("system", text.substr(text.starts_with("SYSTEM: ") ? 8 : 0));
  }
  chat = chat.substr(0, chat.find("<functioncall>"));
  size_t at = chat.find("USER: ");
  for (bool user = true; at != std::string_view::npos; user = !user) {
    chat.remove_prefix(chat.find(' ', at) + 1);
    at = chat.find(user ? "\nASSISTANT: " : "\nUSER: ");
    add(user ? "user" : "assistant", chat.substr(0, at));
  }
  return turns;
}

// The turns up to the last question that comes before any function call. Null if there is no question.
Json conversation_body(const Json& conversation, const std::string& where) {
  const Json* chat = member_of_type(conversation, "chat", Json::value_t::string);
  const Json spoken = chat != nullptr ? glaive_turns(conversation, chat->get_ref<const std::string&>()) : Json();
  const Json* turns = chat != nullptr ? &spoken : member_of_type(conversation, "conversations", Json::value_t::array);
  if (turns == nullptr) fail("{}: expected a `conversations` array or a `chat` string", where);
  Json messages = Json::array();
  for (const Json& turn : *turns) {
    const Json* from = member_of_type(turn, "from", Json::value_t::string);
    const Json* value = member_of_type(turn, "value", Json::value_t::string);
    if (from == nullptr || value == nullptr) fail("{}: expected `from` and `value` in every turn", where);
    const char* role = *from == "human" || *from == "user"      ? "user"
                       : *from == "gpt" || *from == "assistant" ? "assistant"
                       : *from == "system"                      ? "system"
                                                                : nullptr;
    if (role == nullptr) break;
    if (messages.empty() && role == std::string_view("assistant")) continue;  // Long chats are stored in pieces.
    messages.push_back({{"role", role}, {"content", *value}});
  }
  while (!messages.empty() && messages.back()["role"] != "user") messages.erase(messages.size() - 1);
  if (messages.empty()) return nullptr;
  Json body = {{"messages", std::move(messages)}};
  if (Json tools = conversation_tools(conversation, where); !tools.empty()) body["tools"] = std::move(tools);
  return body;
}

}  // namespace

PromptSource random_prompts(const Load& load, const TargetInfo& target, uint64_t key) {
  return [load, key, first = target.first_token, count = target.token_count, number = uint64_t{0}]() mutable {
    const uint64_t shared_key = random_bits(key, 0);
    const uint64_t own_key = random_bits(key, ++number);
    BenchPrompt prompt{.tokens = std::vector<Token>(load.input_len), .output_len = load.output_len};
    for (int i = 0; i < load.input_len; ++i) {
      const uint64_t bits = random_bits(i < load.shared_prefix_len ? shared_key : own_key, i);
      prompt.tokens[i] = first + static_cast<Token>((bits >> 32) * count >> 32);
    }
    return prompt;
  };
}

Dataset::Dataset(const std::filesystem::path& path) : rows_(std::make_unique<Json>(Json::array())) {
  const Bytes file = map_file(path);
  std::string_view text = file.text();
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  constexpr std::string_view kBlank = " \t\r\n";
  const size_t start = text.find_first_not_of(kBlank);
  size_t number = 0;
  if (start != std::string_view::npos && text[start] == '[') {
    for (const Json& conversation : parse_json(text, path.string())) {
      Json body = conversation_body(conversation, fmt::format("{}, conversation {}", path.string(), ++number));
      if (!body.is_null()) rows_->push_back(std::move(body));
    }
    if (rows_->size() < number) log_warning("left out {} conversations without a question", number - rows_->size());
  } else {
    while (!text.empty()) {
      const std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(text.size(), line.size() + 1));
      ++number;
      if (line.find_first_not_of(kBlank) == std::string_view::npos) continue;
      rows_->push_back(batch_line_body(line, fmt::format("{}, line {}", path.string(), number)));
    }
  }
  if (rows_->empty()) fail("{} holds no prompts", path.string());
}

Dataset::~Dataset() = default;

PromptSource Dataset::prompts(int output_len) {
  return [this, output_len] {
    if (next_ == rows_->size()) {
      log_warning("the data set's {} prompts are used up. They now repeat, which a prefix cache will notice", next_);
    }
    return BenchPrompt{.body = &(*rows_)[next_++ % rows_->size()], .output_len = output_len};
  };
}

}  // namespace millrace
