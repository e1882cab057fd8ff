#include "grammar/validator.h"

#include <algorithm>
#include <utility>

#include "grammar/formats.h"
#include "grammar/json_values.h"
#include "text/unicode.h"

namespace millrace::grammar {
namespace {

constexpr int kMostValidationDepth = 400;
constexpr size_t kMostValidationSteps = 5'000'000;

// For each of a value's members or items, whether some keyword has spoken of it.
using Evaluated = std::vector<bool>;

class Validation {
 public:
  explicit Validation(const Schema& schema) : schema_(schema) {}

  const Json* failed_value = nullptr;
  const Json* failed_keyword = nullptr;

  bool meets(const Json& part, const Json& value, Evaluated* outer = nullptr) {
    if (part.is_boolean()) return part == true || blame(part, value);
    if (value.is_null() && part.value("nullable", Json()) == true) return true;
    spend(part.size() + (value.is_structured() ? value.size() : 0) + 1);
    if (++depth_ > kMostValidationDepth) fail("the schema refers to itself without end");
    Evaluated own(value.is_structured() ? value.size() : 0);
    const auto& keywords = part.get_ref<const Json::object_t&>();
    const bool is_valid = std::ranges::all_of(keywords,
                                              [&](const auto& keyword) {
                                                return meets_keyword(part, keyword.first, keyword.second, value, own);
                                              }) &&
                          meets_unevaluated(part, value, own);
    --depth_;
    for (size_t i = 0; is_valid && outer != nullptr && i < own.size(); ++i) (*outer)[i] = (*outer)[i] || own[i];
    return is_valid;
  }

 private:
  void spend(size_t steps) {
    steps_ += steps;
    if (steps_ > kMostValidationSteps) fail("the schema takes too long to check");
  }

  bool blame(const Json& keyword, const Json& value) {
    failed_keyword = &keyword;
    failed_value = &value;
    return false;
  }

  bool meets_keyword(const Json& part, const std::string& keyword, const Json& given, const Json& value,
                     Evaluated& own) {
    const auto is_met = [&](const Json& other) { return meets(other, value, &own); };
    if (keyword == "$ref") return is_met(schema_.target(given));
    if (keyword == "allOf") return std::ranges::all_of(given, is_met);
    if (keyword == "if") {
      const Json* branch = child_of(part, is_met(given) ? "then" : "else");
      return branch == nullptr || is_met(*branch);
    }
    if (value.is_array() && !meets_item_schemas(part, keyword, given, value, own)) return false;
    if (value.is_object() && !meets_member_schemas(part, keyword, given, value, own)) return false;
    const auto is_same = [&](const Json& other) { return are_same_value(other, value); };
    const bool holds = keyword == "type"    ? (type_bits_named(given) & type_bit_of(value)) != 0
                       : keyword == "const" ? is_same(given)
                       : keyword == "enum"  ? (spend(given.size()), std::ranges::any_of(given, is_same))
                       : keyword == "anyOf" ? std::ranges::count_if(given, is_met) > 0
                       : keyword == "oneOf" ? std::ranges::count_if(given, is_met) == 1
                       : keyword == "not"   ? !meets(given, value)
                       : value.is_number()  ? holds_for_number(part, keyword, given, value)
                       : value.is_string()  ? holds_for_string(keyword, given, value.get_ref<const std::string&>())
                       : value.is_array()   ? holds_for_array(part, keyword, given, value, own)
                                            : !value.is_object() || holds_for_object(keyword, given, value);
    return holds || blame(given, value);
  }

  static bool holds_for_number(const Json& part, std::string_view keyword, const Json& given, const Json& value) {
    if (!given.is_number()) return true;
    const auto number = value.get<long double>();
    const auto bound = given.get<long double>();
    // In draft 4, exclusiveMinimum is a flag on minimum.
    const auto may_equal = [&](const char* flag) { return number == bound && part.value(flag, Json()) != true; };
    if (keyword == "minimum") return number > bound || may_equal("exclusiveMinimum");
    if (keyword == "maximum") return number < bound || may_equal("exclusiveMaximum");
    if (keyword == "exclusiveMinimum") return number > bound;
    if (keyword == "exclusiveMaximum") return number < bound;
    return keyword != "multipleOf" || is_multiple(value, given);
  }

  bool holds_for_string(std::string_view keyword, const Json& given, const std::string& text) const {
    if (keyword == "minLength") return given <= unicode::count_characters(text);
    if (keyword == "maxLength") return given >= unicode::count_characters(text);
    if (keyword == "pattern") return schema_.pattern(given).is_found_in(text);
    const std::optional<std::string> format =
        keyword == "format" ? format_pattern(given.get_ref<const std::string&>()) : std::nullopt;
    return !format || schema_.pattern(*format).is_found_in(text);
  }

  bool holds_for_array(const Json& part, std::string_view keyword, const Json& given, const Json& items,
                       Evaluated& own) {
    if (keyword == "minItems") return given <= items.size();
    if (keyword == "maxItems") return given >= items.size();
    if (keyword == "uniqueItems" && given == true) {
      spend(items.size() * items.size() / 16);
      for (auto item = items.begin(); item != items.end(); ++item) {
        if (std::any_of(items.begin(), item, [&](const Json& other) { return are_same_value(*item, other); }))
          return false;
      }
    }
    if (keyword != "contains") return true;
    size_t count = 0;
    for (size_t i = 0; i < items.size(); ++i) {
      if (!meets(given, items[i])) continue;
      own[i] = true;
      ++count;
    }
    return part.value("minContains", Json(1)) <= count && part.value("maxContains", Json(count)) >= count;
  }

  static bool holds_for_object(std::string_view keyword, const Json& given, const Json& object) {
    const auto has_all = [&](const Json& names) {
      return !names.is_array() || std::ranges::all_of(names, [&](const Json& name) {
        return object.contains(name.get_ref<const std::string&>());
      });
    };
    if (keyword == "minProperties") return given <= object.size();
    if (keyword == "maxProperties") return given >= object.size();
    if (keyword == "required") return has_all(given);
    if (keyword != "dependencies" && keyword != "dependentRequired") return true;
    return std::ranges::all_of(given.get_ref<const Json::object_t&>(),
                               [&](const auto& need) { return !object.contains(need.first) || has_all(need.second); });
  }

  // Older drafts write prefixItems as items, and items as additionalItems.
  bool meets_item_schemas(const Json& part, std::string_view keyword, const Json& given, const Json& items,
                          Evaluated& own) {
    const bool is_list = keyword == "prefixItems" || (keyword == "items" && given.is_array());
    const Json* listed = child_of(part, keyword == "items" ? "prefixItems" : "items");
    if (!is_list && keyword != "items" && (keyword != "additionalItems" || listed == nullptr || !listed->is_array()))
      return true;
    const size_t end = is_list ? std::min(given.size(), items.size()) : items.size();
    for (size_t i = is_list || listed == nullptr ? 0 : listed->size(); i < end; ++i) {
      if (!meets(is_list ? given[i] : given, items[i])) return false;
      own[i] = true;
    }
    return true;
  }

  bool meets_member_schemas(const Json& part, std::string_view keyword, const Json& given, const Json& object,
                            Evaluated& own) {
    const bool is_dependent = keyword == "dependencies" || keyword == "dependentSchemas";
    if (!is_dependent && keyword != "properties" && keyword != "patternProperties" &&
        keyword != "additionalProperties" && keyword != "propertyNames")
      return true;
    size_t index = 0;
    for (const auto& [name, member] : object.get_ref<const Json::object_t&>()) {
      spend(given.size() / 16);
      if (keyword == "propertyNames" && !meets(given, Json(name))) return blame(given, object);
      const Json* need = is_dependent ? child_of(given, name) : nullptr;
      if (need != nullptr && !need->is_array() && !meets(*need, object, &own)) return false;
      for (const Json* own_schema : schemas_under(part, keyword, name)) {
        if (!meets(*own_schema, member)) return false;
        own[index] = true;
      }
      ++index;
    }
    return true;
  }

  std::vector<const Json*> schemas_under(const Json& part, std::string_view keyword, const std::string& name) const {
    const Json* given = child_of(part, std::string(keyword));
    std::vector<const Json*> found;
    if (given == nullptr) return found;
    if (keyword == "properties" && given->contains(name)) found.push_back(child_of(*given, name));
    if (keyword == "patternProperties") {
      for (const auto& [source, member] : given->get_ref<const Json::object_t&>()) {
        if (schema_.pattern(source).is_found_in(name)) found.push_back(&member);
      }
    }
    if (keyword == "additionalProperties" && schemas_under(part, "properties", name).empty() &&
        schemas_under(part, "patternProperties", name).empty())
      found.push_back(given);
    return found;
  }

  bool meets_unevaluated(const Json& part, const Json& value, Evaluated& own) {
    const Json* rest = child_of(part, value.is_array() ? "unevaluatedItems" : "unevaluatedProperties");
    if (rest == nullptr || !value.is_structured()) return true;
    size_t index = 0;
    for (const Json& inner : value) {
      if (!own[index] && !meets(*rest, inner)) return false;
      own[index++] = true;
    }
    return true;
  }

  const Schema& schema_;
  int depth_ = 0;
  size_t steps_ = 0;
};

}  // namespace

std::optional<std::string> find_violation(const Schema& schema, const Json& part, const Json& value) {
  Validation validation(schema);
  if (validation.meets(part, value)) return std::nullopt;
  std::string keyword;
  std::string place;
  find_path(schema.root(), validation.failed_keyword, keyword);
  find_path(value, validation.failed_value, place);
  return (place.empty() ? "it" : "its value at " + place) + " breaks #" + keyword;
}

}  // namespace millrace::grammar
