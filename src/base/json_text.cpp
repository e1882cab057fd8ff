#include "base/json_text.h"

#include <algorithm>

#include "base/json.h"

namespace millrace {
namespace {

size_t skip_json_string(std::string_view text, size_t open) {
  for (size_t quote = text.find('"', open + 1); quote != std::string_view::npos; quote = text.find('"', quote + 1)) {
    const size_t backslashes = quote - 1 - text.find_last_not_of('\\', quote - 1);
    if (backslashes % 2 == 0) return quote + 1;
  }
  return std::string_view::npos;
}

bool holds_at(std::string_view text, size_t at, char wanted) { return at < text.size() && text[at] == wanted; }

}  // namespace

size_t skip_json_space(std::string_view text, size_t at) {
  return std::min(text.size(), text.find_first_not_of(" \t\r\n", at));
}

size_t skip_json_value(std::string_view text, size_t at) {
  if (holds_at(text, at, '"')) return skip_json_string(text, at);
  if (!holds_at(text, at, '{') && !holds_at(text, at, '[')) {
    const size_t end = std::min(text.size(), text.find_first_of(",]} \t\r\n", at));
    return end > at ? end : std::string_view::npos;
  }
  for (size_t depth = 0; at < text.size();) {
    const char c = text[at];
    at = c == '"' ? skip_json_string(text, at) : at + 1;
    if (c == '{' || c == '[') ++depth;
    if ((c == '}' || c == ']') && --depth == 0) return at;
  }
  return std::string_view::npos;
}

std::string_view JsonMembers::find(std::string_view key) const {
  const auto found = std::ranges::find(members, key, &JsonMember::key);
  return found != members.end() ? found->value : std::string_view();
}

JsonMembers split_json_object(std::string_view text) {
  JsonMembers object;
  size_t at = skip_json_space(text, 0);
  for (char separator = '{'; holds_at(text, at, separator); separator = ',') {
    const size_t key = at = skip_json_space(text, at + 1);
    if (!holds_at(text, key, '"')) break;
    const size_t key_end = skip_json_string(text, key);
    const size_t colon = skip_json_space(text, key_end);
    if (!holds_at(text, colon, ':')) return object;
    const size_t value = skip_json_space(text, colon + 1);
    const size_t end = skip_json_value(text, value);
    if (end == std::string_view::npos) return object;
    try {
      object.members.push_back({json_value_text(text.substr(key, key_end - key)), text.substr(value, end - value)});
    } catch (const Error&) {
      return object;
    }
    at = skip_json_space(text, end);
  }
  object.is_whole = holds_at(text, at, '}');
  return object;
}

std::vector<std::string_view> split_json_array(std::string_view text) {
  std::vector<std::string_view> items;
  size_t at = skip_json_space(text, 0);
  for (char separator = '['; holds_at(text, at, separator); separator = ',') {
    const size_t start = skip_json_space(text, at + 1);
    const size_t end = skip_json_value(text, start);
    if (end == std::string_view::npos) break;
    items.push_back(text.substr(start, end - start));
    at = skip_json_space(text, end);
  }
  return items;
}

std::string json_value_text(std::string_view value) {
  if (!value.starts_with('"')) return value == "null" ? "" : on_one_line(value);
  if (value.find('\\') == std::string_view::npos) return std::string(value.substr(1, value.size() - 2));
  return parse_json(value, "a string", ErrorKind::invalid_request).get<std::string>();
}

std::string on_one_line(std::string_view json) {
  std::string line;
  line.reserve(json.size());
  bool is_indent = false;
  for (const char c : json) {
    is_indent = c == '\n' || c == '\r' || (is_indent && (c == ' ' || c == '\t'));
    if (!is_indent) line += c;
  }
  return line;
}

std::string json_string(std::string_view text) {
  const auto is_plain = [](char letter) { return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\'; };
  return std::ranges::all_of(text, is_plain) ? ('"' + std::string(text)) += '"' : dump_json(text);
}

}  // namespace millrace
