#include "text/jinja/value.h"

#include <algorithm>
#include <limits>

#include "base/json.h"
#include "text/unicode.h"

namespace millrace::jinja {

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

Value::Value(MarkedText text) {
  check_text_size(footprint(text));
  spend_steps(1);
  spend_on_bytes(footprint(text));
  data_ = std::make_shared<const MarkedText>(std::move(text));
}

Value::Value(List items, bool is_tuple) : is_tuple_(is_tuple) {
  check_list_size(items.size());
  spend_steps(1 + items.size());
  for (const Value& item : items) nest(item);
  data_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Dict members) {
  spend_steps(1 + members.size());
  for (const auto& [key, value] : members) {
    nest(key);
    nest(value);
  }
  data_ = std::make_shared<const Dict>(std::move(members));
}

void Value::nest(const Value& child) {
  if (child.get<Loop>() != nullptr) child.refuse("a list or a mapping cannot hold");
  depth_ = std::max(depth_, child.depth_ + 1);
  if (depth_ > kMaxDepth) fail("a value nests deeper than the limit of {} levels", kMaxDepth);
}

Value Value::of_text(std::string text, bool from_user) { return Value(MarkedText(std::move(text), from_user)); }

Value Value::from_json(const Json& json, bool from_user) {
  if (json.is_string()) return of_text(json.get<std::string>(), from_user);
  if (json.is_boolean()) return Value(json.get<bool>());
  if (json.is_array()) {
    List items;
    for (const Json& item : json) items.push_back(from_json(item, from_user));
    return Value(std::move(items));
  }
  if (json.is_object()) {
    Dict members;
    for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
      members.emplace_back(of_text(key, from_user), from_json(value, from_user));
    }
    return Value(std::move(members));
  }
  if (!json.is_number()) return Value(None{});
  const bool too_large = json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max();
  return json.is_number_float() || too_large ? Value(json.get<double>()) : Value(json.get<int64_t>());
}

bool Value::is_true() const {
  if (const auto value = number()) return *value != 0;
  if (text() != nullptr) return !text()->text().empty();
  if (list() != nullptr || dict() != nullptr) return length() != 0;
  return !is_absent();
}

std::optional<int64_t> Value::integer() const {
  if (const auto* value = get<int64_t>()) return *value;
  if (const auto* value = get<bool>()) return *value;
  return std::nullopt;
}

std::optional<double> Value::number() const {
  if (const auto* value = get<double>()) return *value;
  if (const auto value = integer()) return static_cast<double>(*value);
  return std::nullopt;
}

const MarkedText& Value::as_text() const {
  if (text() == nullptr) refuse("expected a string but got");
  spend_on_bytes(text()->size());
  return *text();
}

int64_t Value::as_integer() const {
  if (!integer()) refuse("expected an integer but got");
  return *integer();
}

std::shared_ptr<const List> Value::items() const {
  const size_t count = length();
  spend_on_items(count);
  if (const auto* elements = get<std::shared_ptr<const List>>()) return *elements;
  check_list_size(count);
  List result;
  if (const Dict* members = dict()) {
    for (const auto& member : *members) result.push_back(member.first);
  } else if (const MarkedText* string = text()) {
    for (size_t position = 0; position < string->size();) {
      const size_t end = position + unicode::decode(string->text(), position).size;
      result.emplace_back(string->slice(position, end));
      position = end;
    }
  }
  return std::make_shared<const List>(std::move(result));
}

size_t Value::length() const {
  if (list() != nullptr) return list()->size();
  if (dict() != nullptr) return dict()->size();
  if (text() != nullptr) return unicode::count_characters(as_text().text());
  if (is_defined()) refuse("expected a sequence but got");
  return 0;
}

void Value::refuse(std::string_view what) const {
  if (const auto* undefined = get<Undefined>()) {
    fail("{} is undefined", undefined->name == nullptr ? "a value" : *undefined->name);
  }
  constexpr const char* kNames[] = {"",        "none",        "a boolean", "an integer", "a float",  "a loop",
                                    "a macro", "a namespace", "a string",  "a list",     "a mapping"};
  fail("{} {}", what, kNames[data_.index()]);
}

bool equal(const Value& a, const Value& b) {
  if (a.text() != nullptr && b.text() != nullptr) return is_same_text(a.text()->text(), b.text()->text());
  spend_on_items(1);
  if (a.integer() && b.integer()) return a.integer() == b.integer();
  if (a.number() && b.number()) return a.number() == b.number();
  if (a.list() != nullptr && b.list() != nullptr) {
    return a.is_tuple() == b.is_tuple() && (a.list() == b.list() || std::ranges::equal(*a.list(), *b.list(), equal));
  }
  if (a.dict() != nullptr && b.dict() != nullptr) {
    const auto is_in_b = [&](const auto& member) {
      const Value* other = find_member(*b.dict(), member.first);
      return other != nullptr && equal(member.second, *other);
    };
    return a.dict() == b.dict() || (a.length() == b.length() && std::ranges::all_of(*a.dict(), is_in_b));
  }
  return a.is_absent() && b.is_absent() && a.is_defined() == b.is_defined();
}

bool less(const Value& a, const Value& b) {
  spend_on_items(1);
  if (a.text() != nullptr && b.text() != nullptr) return a.as_text().text() < b.text()->text();
  if (a.integer() && b.integer()) return a.integer() < b.integer();
  if (a.number() && b.number()) return a.number() < b.number();
  if (a.list() == nullptr || b.list() == nullptr) (a.is_defined() ? b : a).refuse("cannot order this value and");
  const auto [left, right] = std::ranges::mismatch(*a.list(), *b.list(), equal);
  return right != b.list()->end() && (left == a.list()->end() || less(*left, *right));
}

const Value* find_member(const Dict& members, std::string_view key) {
  for (const auto& [name, value] : members) {
    spend_on_items(1);
    if (name.text() != nullptr && is_same_text(name.text()->text(), key)) return &value;
  }
  return nullptr;
}

const Value* find_member(const Dict& members, const Value& key) {
  for (const auto& [name, value] : members) {
    if (equal(name, key)) return &value;
  }
  return nullptr;
}

void set_member(Dict& members, Value key, Value value) {
  for (auto& member : members) {
    if (!equal(member.first, key)) continue;
    member.second = std::move(value);
    return;
  }
  members.emplace_back(std::move(key), std::move(value));
}

size_t footprint(const MarkedText& text) { return text.size() + text.user_ranges().size() * sizeof(MarkedText::Range); }

void check_text_size(size_t size) {
  if (size > kMaxTextBytes) fail("a text is longer than the limit of {} MiB", kMaxTextBytes >> 20);
}

void check_list_size(size_t size) {
  if (size > kMaxListSize) fail("a list is longer than the limit of {} items", kMaxListSize);
}

}  // namespace millrace::jinja
