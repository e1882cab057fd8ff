#include "grammar/schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <utility>

#include "grammar/formats.h"
#include "grammar/json_values.h"
#include "grammar/regex.h"

namespace millrace::grammar {
namespace {

constexpr size_t kMostSchemaParts = 100'000;

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

// One step of a JSON pointer within a URI fragment.
std::string unescape_step(std::string_view step) {
  std::string name;
  for (size_t i = 0; i < step.size(); ++i) {
    uint8_t byte = step[i];
    if (step.substr(i, 2) == "~0" || step.substr(i, 2) == "~1") {
      byte = step[++i] == '0' ? '~' : '/';
    } else if (byte == '%' && i + 2 < step.size() &&
               std::from_chars(&step[i + 1], &step[i + 2] + 1, byte, 16).ec == std::errc()) {
      i += 2;
    }
    name += static_cast<char>(byte);
  }
  return name;
}

const Json* follow_pointer(const Json* from, std::string_view pointer) {
  for (size_t slash = 0; from != nullptr && slash < pointer.size();) {
    const size_t end = std::min(pointer.find('/', slash + 1), pointer.size());
    from = child_of(*from, unescape_step(pointer.substr(slash + 1, end - slash - 1)));
    slash = end;
  }
  return from;
}

bool describes_values(const Json& schema) {
  return std::ranges::any_of(
      std::initializer_list<const char*>{"enum", "const", "allOf", "anyOf", "oneOf", "$ref", "items", "prefixItems",
                                         "properties", "additionalProperties", "patternProperties", "propertyNames"},
      [&](const char* keyword) { return schema.contains(keyword); });
}

bool names_a_type(const Json& schema) {
  const auto type = schema.find("type");
  return type != schema.end() && (type->is_array() || type_bits_named(*type) != 0);
}

// What a schema that says nothing was meant to say: the contents of a wrapper, a property that is not under
// `properties`, or definitions that nothing refers to. To JSON Schema these are annotations.
const Json* find_misplaced_schema(const Json& schema) {
  const auto type = schema.find("type");
  if (describes_values(schema) || (type != schema.end() && *type != "object")) return nullptr;
  for (const auto& [key, value] : schema.get_ref<const Json::object_t&>()) {
    if (is_among(key, {"not", "if", "contains", "unevaluatedItems", "unevaluatedProperties", "dependencies",
                       "dependentSchemas", "contentSchema"}))
      return nullptr;
  }
  for (const auto& [key, value] : schema.get_ref<const Json::object_t&>()) {
    if (is_among(key, {"default", "then", "else"}) || key.starts_with("example") || key.starts_with("x-")) continue;
    if (is_among(key, {"$defs", "definitions"}) ? type == schema.end() : names_a_type(value) || describes_values(value))
      return &value;
  }
  return nullptr;
}

// What a keyword's value should have been, or nothing if it is fine.
const char* expectation_unmet(std::string_view keyword, const Json& value) {
  const auto is_names = [](const Json& list) { return list.is_array() && std::ranges::all_of(list, &Json::is_string); };
  if (is_among(keyword, {"allOf", "anyOf", "oneOf", "enum", "prefixItems"}) && !value.is_array()) return "an array";
  if (keyword == "required" && !is_names(value)) return "an array of properties' names";
  if (is_among(keyword, {"properties", "patternProperties", "dependencies", "dependentRequired", "dependentSchemas"}) &&
      !value.is_object())
    return "an object";
  if (keyword == "dependentRequired" && !std::ranges::all_of(value, is_names)) return "arrays of properties' names";
  if (keyword == "dependencies" &&
      std::ranges::any_of(value, [&](const Json& need) { return need.is_array() && !is_names(need); }))
    return "arrays of properties' names";
  if (is_among(keyword, {"pattern", "format", "$ref"}) && !value.is_string()) return "a string";
  if (keyword == "type" && (value.is_null() || value.is_object())) return "a string or an array";
  if (keyword == "uniqueItems" && !value.is_boolean()) return "true or false";
  if (is_among(keyword, {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties",
                         "minContains", "maxContains"}) &&
      (type_bit_of(value) != kIntegerBit || value < 0))
    return "a whole number, 0 or more";
  if (is_among(keyword, {"minimum", "maximum"}) && !value.is_number()) return "a number";
  if (is_among(keyword, {"exclusiveMinimum", "exclusiveMaximum"}) && !value.is_number() && !value.is_boolean())
    return "a number";
  return keyword == "multipleOf" && (!value.is_number() || value <= 0) ? "a number above 0" : nullptr;
}

}  // namespace

const Json* child_of(const Json& parent, const std::string& name) {
  if (parent.is_object()) {
    const auto member = parent.find(name);
    return member != parent.end() ? &*member : nullptr;
  }
  size_t index = parent.size();
  std::from_chars(name.data(), name.data() + name.size(), index);
  return parent.is_array() && index < parent.size() ? &parent[index] : nullptr;
}

bool find_path(const Json& within, const Json* wanted, std::string& path) {
  if (&within == wanted) return true;
  if (!within.is_structured()) return false;
  for (const auto& entry : within.items()) {
    if (!find_path(entry.value(), wanted, path)) continue;
    path = fmt::format("/{}{}", entry.key(), path);
    return true;
  }
  return false;
}

Schema::Schema(Json root, const std::vector<std::string>& entries) : root_(std::move(root)) {
  index(root_, &root_);
  for (const std::string& pointer : entries) entries_.push_back(follow_pointer(&root_, pointer));
  std::set<const Json*> seen;
  for (std::vector<const Json*> open = entries_; !open.empty();) {
    const Json* schema = open.back();
    open.pop_back();
    if (seen.insert(schema).second) read(*schema, open);
    if (seen.size() > kMostSchemaParts) refuse(&root_, "the schema is too complex to enforce");
  }
}

void Schema::refuse(const Json* part, std::string_view problem) const {
  std::string path;
  find_path(root_, part, path);
  fail_request("response_format", "the JSON Schema cannot be enforced at #{}: {}", path, problem);
}

void Schema::index(const Json& part, const Json* resource) {
  if (!part.is_structured()) return;
  for (const std::string_view keyword : {"id", "$id", "$anchor", "$dynamicAnchor"}) {
    const Json* name = part.is_object() ? child_of(part, std::string(keyword)) : nullptr;
    if (name == nullptr || !name->is_string()) continue;
    std::string text = (keyword.ends_with("id") ? "" : "#") + name->get<std::string>();
    if (text.ends_with('#')) text.pop_back();
    if (keyword == "$id" && !text.empty() && text.find('#') == text.npos) resource = &part;
    // Two parts of one name leave it meaning neither.
    if (const auto [entry, is_new] = named_.try_emplace(text, &part); !is_new && entry->second != &part)
      entry->second = nullptr;
  }
  for (const auto& entry : part.items()) {
    if (part.is_object() && entry.key() == "$ref") resources_[&entry.value()] = resource;
    index(entry.value(), resource);
  }
}

const Json* Schema::resolve(const Json& reference) const {
  const auto& text = reference.get_ref<const std::string&>();
  const auto find_named = [&](const std::string& name) { return named_.contains(name) ? named_.at(name) : nullptr; };
  const size_t hash = std::min(text.find('#'), text.size());
  const std::string fragment = text.substr(std::min(hash + 1, text.size()));
  const Json* resource = hash == 0 ? resources_.at(&reference) : find_named(text.substr(0, hash));
  if (resource == nullptr)
    refuse(&reference, "only references to the schema's own parts, such as #/$defs/name, are followed");
  const Json* target =
      fragment.empty() || fragment.starts_with('/') ? follow_pointer(resource, fragment) : find_named("#" + fragment);
  if (target == nullptr) refuse(&reference, fmt::format("{} is not in the schema", text));
  return target;
}

void Schema::add_pattern(const std::string& source, const Json& place) {
  try {
    require_pattern_size(source);
    patterns_.try_emplace(source, source);
  } catch (const Error& error) {
    refuse(&place, error.what());
  }
}

void Schema::read(const Json& schema, std::vector<const Json*>& open) {
  if (schema.is_boolean()) return;
  if (!schema.is_object()) refuse(&schema, "a schema is an object, true or false");
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    if (const char* expected = expectation_unmet(keyword, value)) refuse(&value, fmt::format("expected {}", expected));
    read_keyword(keyword, value, open);
  }
  if (const Json* misplaced = find_misplaced_schema(schema)) {
    refuse(misplaced, "a schema has no effect here. Give it by itself, or under \"properties\" if it is a field's");
  }
}

void Schema::read_keyword(const std::string& keyword, const Json& value, std::vector<const Json*>& open) {
  if (is_among(keyword, {"$dynamicRef", "$recursiveRef"}))
    refuse(&value, fmt::format("the keyword {} is not supported", keyword));
  if (keyword == "$ref") open.push_back(targets_[&value] = resolve(value));
  if (keyword == "pattern") add_pattern(value, value);
  if (keyword == "format") {
    const std::optional<std::string> pattern = format_pattern(value.get_ref<const std::string&>());
    pattern ? add_pattern(*pattern, value) : static_cast<void>(unknown_formats_.insert(value.get<std::string>()));
  }
  if (keyword == "type") {
    for (const Json& name : value) {  // A string is a range of one.
      if (type_bits_named(name) == 0) refuse(&value, fmt::format("{} is not a type", dump_json(name)));
    }
  }
  if (is_among(keyword, {"allOf", "anyOf", "oneOf", "prefixItems", "properties", "patternProperties", "dependencies",
                         "dependentSchemas"}) ||
      (keyword == "items" && value.is_array())) {
    for (const auto& entry : value.items()) {
      if (keyword == "patternProperties") add_pattern(entry.key(), value);
      if (keyword != "dependencies" || !entry.value().is_array()) open.push_back(&entry.value());
    }
  } else if (is_among(keyword, {"items", "additionalItems", "additionalProperties", "propertyNames", "contains", "not",
                                "if", "then", "else", "unevaluatedItems", "unevaluatedProperties"})) {
    open.push_back(&value);
  }
}

}  // namespace millrace::grammar
