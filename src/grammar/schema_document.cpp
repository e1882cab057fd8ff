#include "grammar/schema_document.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

namespace millrace::grammar {
namespace {

constexpr std::string_view kUnenforcedKeywords[] = {"not",
                                                    "if",
                                                    "contains",
                                                    "dependencies",
                                                    "dependentRequired",
                                                    "dependentSchemas",
                                                    "$dynamicRef",
                                                    "$recursiveRef",
                                                    "contentSchema",
                                                    "unevaluatedItems",
                                                    "unevaluatedProperties"};

constexpr std::pair<std::string_view, uint32_t> kTypeNames[] = {
    {"null", kNullBit},     {"boolean", kBooleanBit}, {"integer", kIntegerBit}, {"number", kIntegerBit | kFractionBit},
    {"string", kStringBit}, {"array", kArrayBit},     {"object", kObjectBit}};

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

const Json* child_of(const Json& parent, const std::string& name) {
  if (parent.is_object()) return parent.contains(name) ? &parent[name] : nullptr;
  size_t index = parent.size();
  std::from_chars(name.data(), name.data() + name.size(), index);
  return parent.is_array() && index < parent.size() ? &parent[index] : nullptr;
}

void add_new_name(std::vector<std::string>& names, const std::string& name) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

bool describes_values(const Json& schema) {
  constexpr std::array kKeywords = {"enum",
                                    "const",
                                    "allOf",
                                    "anyOf",
                                    "oneOf",
                                    "$ref",
                                    "items",
                                    "prefixItems",
                                    "properties",
                                    "additionalProperties",
                                    "patternProperties",
                                    "propertyNames"};
  return std::ranges::any_of(kKeywords, [&](const char* keyword) { return schema.contains(keyword); });
}

bool names_a_type(const Json& schema) {
  const auto type = schema.find("type");
  const auto is_named = [&type](const auto& known) { return *type == known.first; };
  return type != schema.end() && (type->is_array() || std::ranges::any_of(kTypeNames, is_named));
}

// What a schema that says nothing was meant to say: the contents of a wrapper, a property that is not under
// `properties`, or definitions that nothing refers to. To JSON Schema these are annotations.
const Json* find_misplaced_schema(const Json& schema) {
  const auto type = schema.find("type");
  if (describes_values(schema) || (type != schema.end() && *type != "object")) return nullptr;
  for (const auto& [key, value] : schema.get_ref<const Json::object_t&>()) {
    if (key == "default" || key.starts_with("example") || key.starts_with("x-")) continue;
    if (key == "$defs" || key == "definitions" ? type == schema.end()
                                               : names_a_type(value) || describes_values(value)) {
      return &value;
    }
  }
  return nullptr;
}

}  // namespace

uint32_t type_bit_of(const Json& value) {
  if (value.is_number()) return value.get<double>() == std::floor(value.get<double>()) ? kIntegerBit : kFractionBit;
  if (value.is_structured()) return value.is_array() ? kArrayBit : kObjectBit;
  return value.is_string() ? kStringBit : value.is_boolean() ? kBooleanBit : kNullBit;
}

bool are_same_value(const Json& a, const Json& b) {
  if (!a.is_structured() || a.type() != b.type() || a.size() != b.size()) return a == b;
  const auto entries = a.items();
  return std::all_of(entries.begin(), entries.end(), [&](const auto& entry) {
    const Json* other = child_of(b, entry.key());
    return other != nullptr && are_same_value(entry.value(), *other);
  });
}

Schemas keyword_values(const Schemas& schemas, const char* keyword) {
  Schemas values;
  for (const Json* schema : schemas) {
    if (const auto value = schema->find(keyword); value != schema->end()) values.push_back(&*value);
  }
  return values;
}

const Json* SchemaDocument::keep(Json schema, const Json* origin) {
  return &made_.emplace_back(std::move(schema), origin).first;
}

std::string SchemaDocument::path_of(const Json* part) const {
  for (const auto& [made, origin] : made_) {
    if (std::string within; find_path(made, part, within)) part = origin;
  }
  std::string path;
  find_path(root_, part, path);
  return fmt::format("#{}", path);
}

void SchemaDocument::refuse(const Json* part, std::string_view problem) const {
  fail_request("response_format", "the JSON Schema cannot be enforced at {}: {}", path_of(part), problem);
}

const Json* SchemaDocument::resolve(const Json& reference) const {
  const std::string text = reference.is_string() ? reference.get<std::string>() : "";
  if (text != "#" && !text.starts_with("#/")) refuse(&reference, "only references that begin with #/ are followed");
  const Json* target = &root_;
  for (size_t slash = 1; slash < text.size();) {
    const size_t end = std::min(text.find('/', slash + 1), text.size());
    effort_.spend(target->size());
    target = child_of(*target, unescape_step(std::string_view(text).substr(slash + 1, end - slash - 1)));
    if (target == nullptr) refuse(&reference, fmt::format("{} is not in the schema", text));
    slash = end;
  }
  return target;
}

void SchemaDocument::check_keywords(const Json& schema) const {
  if (schema.is_boolean()) return;
  if (!schema.is_object()) refuse(&schema, "a schema is an object, true or false");
  effort_.spend(schema.size());
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(kUnenforcedKeywords, keyword) > 0 || (keyword == "$id" && &schema != &root_)) {
      refuse(&value, fmt::format("the keyword {} is not supported", keyword));
    }
    const bool is_list = keyword == "allOf" || keyword == "anyOf" || keyword == "oneOf" || keyword == "enum" ||
                         keyword == "required" || keyword == "prefixItems";
    if (is_list && !value.is_array()) refuse(&value, "expected an array");
    if ((keyword == "properties" || keyword == "patternProperties") && !value.is_object())
      refuse(&value, "expected an object");
    if ((keyword == "pattern" || keyword == "format") && !value.is_string()) refuse(&value, "expected a string");
    if (keyword == "type" && (value.is_null() || value.is_object())) refuse(&value, "expected a string or an array");
    if (keyword == "uniqueItems" && !value.is_boolean()) refuse(&value, "expected true or false");
  }
  if (const Json* misplaced = find_misplaced_schema(schema)) {
    refuse(misplaced, "a schema has no effect here. Give it by itself, or under \"properties\" if it is a field's");
  }
}

Schemas SchemaDocument::expand(const Schemas& schemas) const {
  Schemas all;
  for (Schemas open(schemas.rbegin(), schemas.rend()); !open.empty();) {
    const Json* schema = open.back();
    open.pop_back();
    effort_.spend(all.size() + 1);
    if (std::ranges::count(all, schema) > 0) continue;
    check_keywords(*schema);
    all.push_back(schema);
    for (const Json* parts : keyword_values({schema}, "allOf")) {
      for (size_t i = parts->size(); i-- > 0;) open.push_back(&(*parts)[i]);
    }
    for (const Json* reference : keyword_values({schema}, "$ref")) open.push_back(resolve(*reference));
  }
  return all;
}

uint32_t SchemaDocument::types(const Schemas& schemas) const {
  if (std::ranges::any_of(schemas, [](const Json* schema) { return *schema == false; })) return 0;
  uint32_t common = kAllTypeBits;
  for (const Json* type : keyword_values(schemas, "type")) {
    uint32_t bits = 0;
    for (const Json& name : *type) {  // A string is a range of one.
      const auto* known = std::ranges::find_if(kTypeNames, [&](const auto& entry) {
        return name.is_string() && name.get_ref<const std::string&>() == entry.first;
      });
      if (known == std::end(kTypeNames)) refuse(type, fmt::format("{} is not a type", dump_json(name)));
      bits |= known->second;
    }
    common &= bits;
  }
  return common;
}

std::optional<Schemas> SchemaDocument::listed_values(const Schemas& schemas) const {
  std::optional<Schemas> common;
  const auto restrict_to = [&](const Schemas& values) {
    effort_.spend(values.size() * (common ? common->size() : 1));
    if (!common) return void(common = values);
    std::erase_if(*common, [&](const Json* value) {
      return std::ranges::none_of(values, [&](const Json* other) { return are_same_value(*value, *other); });
    });
  };
  for (const Json* value : keyword_values(schemas, "const")) restrict_to({value});
  for (const Json* list : keyword_values(schemas, "enum")) {
    Schemas values;
    for (const Json& value : *list) values.push_back(&value);
    restrict_to(values);
  }
  return common;
}

Counts SchemaDocument::counts(const Schemas& schemas, const char* least, const char* most) const {
  const auto read = [&](const Json* value) {
    if (type_bit_of(*value) != kIntegerBit || value->get<double>() < 0)
      refuse(value, "expected a whole number, 0 or more");
    return static_cast<uint32_t>(std::min<double>(value->get<double>(), kUnbounded - 1));
  };
  Counts result;
  for (const Json* value : keyword_values(schemas, least)) result.least = std::max(result.least, read(value));
  for (const Json* value : keyword_values(schemas, most)) result.most = std::min(result.most, read(value));
  return result;
}

NumberRange SchemaDocument::number_range(const Schemas& schemas) const {
  const auto read = [&](const Json* value) {
    if (!value->is_number()) refuse(value, "expected a number");
    return value->get<long double>();
  };
  const auto tightest = [&](const char* inclusive, const char* exclusive, int sign) {
    std::optional<NumberBound> bound;
    const auto tighten = [&](NumberBound other) {
      if (!bound || sign * other.value > sign * bound->value || (other.value == bound->value && other.exclusive))
        bound = other;
    };
    for (const Json* schema : schemas) {
      const Json* strict = child_of(*schema, exclusive);  // In draft 4, a flag on the other keyword.
      if (const Json* value = child_of(*schema, inclusive))
        tighten({read(value), strict != nullptr && *strict == true});
      if (strict != nullptr && !strict->is_boolean()) tighten({read(strict), true});
    }
    return bound;
  };
  NumberRange range{tightest("minimum", "exclusiveMinimum", 1), tightest("maximum", "exclusiveMaximum", -1)};
  for (const Json* value : keyword_values(schemas, "multipleOf")) {
    const auto step = static_cast<double>(read(value));
    if (step <= 0) refuse(value, "expected a number above 0");
    if (range.multiple_of.value_or(step) != step) refuse(value, "a value has two different multipleOf");
    range.multiple_of = step;
  }
  range.integers_only = (types(schemas) & kFractionBit) == 0;
  return range;
}

std::vector<std::string> SchemaDocument::declared_names(const Schemas& schemas) const {
  std::vector<std::string> names;
  for (const Json* properties : keyword_values(schemas, "properties")) {
    effort_.spend(properties->size() * (properties->size() + names.size()) / 2);
    for (const auto& property : properties->get_ref<const Json::object_t&>()) add_new_name(names, property.first);
  }
  for (const std::string& name : required_names(schemas)) add_new_name(names, name);
  return names;
}

std::vector<std::string> SchemaDocument::required_names(const Schemas& schemas) const {
  std::vector<std::string> names;
  for (const Json* list : keyword_values(schemas, "required")) {
    effort_.spend(list->size() * (list->size() + names.size()) / 2);
    for (const Json& name : *list) {
      if (!name.is_string()) refuse(&name, "expected a property's name");
      add_new_name(names, name);
    }
  }
  return names;
}

Schemas SchemaDocument::member_schemas(const Schemas& schemas, const std::string& name) const {
  Schemas found;
  for (const Json* schema : schemas) {
    const Json* properties = child_of(*schema, "properties");
    const Json* member = properties == nullptr ? nullptr : child_of(*properties, name);
    if (member == nullptr) member = child_of(*schema, "additionalProperties");
    if (member != nullptr) found.push_back(member);
    if (const Json* patterns = child_of(*schema, "patternProperties")) {
      refuse(patterns, "patternProperties is not supported beside named properties");
    }
  }
  return found;
}

bool SchemaDocument::have_no_common_scalar(const Schemas& a, const Schemas& b) const {
  Schemas both = a;
  both.insert(both.end(), b.begin(), b.end());
  const uint32_t common = types(both);
  const std::optional<Schemas> values = listed_values(both);
  return common == 0 || (values && std::ranges::none_of(*values, [&](const Json* value) {
                           return (type_bit_of(*value) & common) != 0;
                         }));
}

bool SchemaDocument::are_disjoint(const Schemas& a, const Schemas& b, std::vector<std::string>& needed) const {
  if (have_no_common_scalar(a, b)) return true;
  if (types(a) != kObjectBit) return false;
  // A member that `a` has anyway is the better witness.
  std::vector<std::string> names = required_names(a);
  for (const std::string& name : declared_names(a)) add_new_name(names, name);
  for (const std::string& name : names) {
    if (!have_no_common_scalar(expand(member_schemas(a, name)), expand(member_schemas(b, name)))) continue;
    add_new_name(needed, name);
    return true;
  }
  return false;
}

}  // namespace millrace::grammar
