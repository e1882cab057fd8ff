#include "fuzz/schema_validator.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "base/json.h"

namespace millrace::fuzz {
namespace {

struct Unsure {};

bool pattern_finds(const std::string& pattern, const std::string& text) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                    PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_BSUX, &error, &offset, nullptr),
      pcre2_code_free);
  const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result =
      pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, 0, match.get(), nullptr);
  // PCRE2's \v is a class, and it reads {,n} and blanks in braces as counts.
  const auto has = [&](const char* part) { return pattern.find(part) != std::string::npos; };
  if (result < PCRE2_ERROR_NOMATCH || has("\\v") || (has("{") && (has(" ") || has("\t")))) throw Unsure();
  return result >= 0;
}

bool are_equal(const Json& a, const Json& b) {
  if (!a.is_structured() || a.type() != b.type() || a.size() != b.size()) return a == b;
  if (a.is_array()) return std::equal(a.begin(), a.end(), b.begin(), are_equal);
  return std::ranges::all_of(a.get_ref<const Json::object_t&>(), [&](const auto& member) {
    return b.contains(member.first) && are_equal(member.second, b[member.first]);
  });
}

bool is_of_type(const Json& value, const Json& name) {
  if (name == "integer") return value.is_number() && value.get<double>() == std::floor(value.get<double>());
  return name == value.type_name();
}

class Validator {
 public:
  explicit Validator(const Json& root) : root_(root) {}

  bool meets(const Json& schema, const Json& value) {
    if (++visits_ > 2000) throw Unsure();
    if (schema.is_boolean()) return schema;
    return std::ranges::all_of(schema.get_ref<const Json::object_t&>(),
                               [&](const auto& entry) { return meets(schema, entry.first, entry.second, value); });
  }

 private:
  bool meets(const Json& schema, const std::string& keyword, const Json& given, const Json& value) {
    const auto count = [&](auto test) { return std::count_if(given.begin(), given.end(), test); };
    const auto branch = [&](const Json& part) { return meets(part, value); };
    if (keyword == "type") return count([&](const Json& name) { return is_of_type(value, name); }) > 0;
    if (keyword == "enum") return count([&](const Json& listed) { return are_equal(value, listed); }) > 0;
    if (keyword == "const") return are_equal(value, given);
    if (keyword == "allOf") return count(branch) == std::ssize(given);
    if (keyword == "anyOf") return count(branch) > 0;
    if (keyword == "oneOf") return count(branch) == 1;
    if (keyword == "$ref") return branch(root_.at(Json::json_pointer(given.get<std::string>().substr(1))));
    if (value.is_number()) return number_meets(schema, keyword, given, value);
    if (value.is_string()) return string_meets(keyword, given, value);
    if (value.is_array()) return array_meets(schema, keyword, given, value);
    return !value.is_object() || object_meets(schema, keyword, given, value);
  }

  static bool number_meets(const Json& schema, const std::string& keyword, const Json& given, const Json& value) {
    if (!given.is_number()) return true;
    const auto number = value.get<long double>();
    const auto bound = given.get<long double>();
    if (keyword == "minimum")
      return schema.value("exclusiveMinimum", Json()) == true ? number > bound : number >= bound;
    if (keyword == "maximum")
      return schema.value("exclusiveMaximum", Json()) == true ? number < bound : number <= bound;
    if (keyword == "exclusiveMinimum") return number > bound;
    if (keyword == "exclusiveMaximum") return number < bound;
    return keyword != "multipleOf" || std::fmod(number, bound) == 0;
  }

  static bool string_meets(const std::string& keyword, const Json& given, const std::string& text) {
    const auto length = std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
    if (keyword == "minLength") return length >= given.get<double>();
    if (keyword == "maxLength") return length <= given.get<double>();
    return keyword != "pattern" || pattern_finds(given, text);
  }

  bool array_meets(const Json& schema, const std::string& keyword, const Json& given, const Json& items) {
    if (keyword == "minItems") return items.size() >= given.get<double>();
    if (keyword == "maxItems") return items.size() <= given.get<double>();
    const bool by_place = keyword == "prefixItems" || (keyword == "items" && given.is_array());
    if (by_place && keyword == "items" && schema.contains("prefixItems")) throw Unsure();  // Of no draft.
    const Json before = schema.value(keyword == "items" ? "prefixItems" : "items", Json());
    const bool is_rest = keyword == "items" || (keyword == "additionalItems" && before.is_array());
    for (size_t i = 0; i < items.size(); ++i) {
      if (by_place ? i < given.size() && !meets(given[i], items[i])
                   : is_rest && i >= before.size() && !meets(given, items[i])) {
        return false;
      }
      for (size_t j = 0; keyword == "uniqueItems" && given == true && j < i; ++j) {
        if (are_equal(items[i], items[j])) return false;
      }
    }
    return true;
  }

  bool object_meets(const Json& schema, const std::string& keyword, const Json& given, const Json& object) {
    if (keyword == "minProperties") return object.size() >= given.get<double>();
    if (keyword == "maxProperties") return object.size() <= given.get<double>();
    if (keyword == "required") {
      return std::all_of(given.begin(), given.end(), [&](const std::string& name) { return object.contains(name); });
    }
    const Json patterns = schema.value("patternProperties", Json::object());
    for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
      if (keyword == "propertyNames" && !meets(given, name)) return false;
      if (keyword == "properties" && given.contains(name) && !meets(given[name], value)) return false;
      bool is_described = schema.contains("properties") && schema["properties"].contains(name);
      for (const auto& [pattern, part] : patterns.get_ref<const Json::object_t&>()) {
        if (!pattern_finds(pattern, name)) continue;
        is_described = true;
        if (keyword == "patternProperties" && !meets(part, value)) return false;
      }
      if (keyword == "additionalProperties" && !is_described && !meets(given, value)) return false;
    }
    return true;
  }

  const Json& root_;
  int visits_ = 0;
};

}  // namespace

bool may_be_valid(const Json& schema, const Json& document) {
  try {
    return Validator(schema).meets(schema, document);
  } catch (const Unsure&) {
    return true;
  } catch (const Json::exception&) {
    return true;  // A malformed part of the schema that no document reaches through the masks.
  }
}

}  // namespace millrace::fuzz
