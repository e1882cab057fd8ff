// JSON Schema to rules. The rules may leave out spellings and some valid values, but never let an invalid one in.
#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <map>
#include <utility>

#include "grammar/formats.h"
#include "grammar/regex.h"
#include "grammar/rules.h"
#include "grammar/schema_document.h"
#include "text/unicode.h"

namespace millrace::grammar {
namespace {

constexpr size_t kMaxChoiceDepth = 32;
constexpr size_t kMaxDistinctItems = 64;
constexpr size_t kEffortOfShape = 500;

using Keywords = std::initializer_list<const char*>;
const Keywords kNumberKeywords = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"};
const Keywords kStringKeywords = {"minLength", "maxLength", "pattern", "format"};
const Keywords kArrayKeywords = {"items", "prefixItems", "minItems", "maxItems", "uniqueItems"};
const Keywords kObjectKeywords = {"properties",    "required",      "additionalProperties", "patternProperties",
                                  "propertyNames", "minProperties", "maxProperties"};

const Json* first_keyword(const Schemas& schemas, Keywords keywords) {
  for (const char* keyword : keywords) {
    if (const Schemas values = keyword_values(schemas, keyword); !values.empty()) return values[0];
  }
  return nullptr;
}

Schemas with(Schemas schemas, const Json* more) {
  schemas.push_back(more);
  return schemas;
}

// JSON text with a space after each comma and colon, as in the rest of a document.
std::string spell(const Json& value) {
  if (!value.is_structured()) return dump_json(value);
  std::string text;
  for (const auto& entry : value.items()) {
    if (!text.empty()) text += ", ";
    if (value.is_object()) text.append(dump_json(entry.key())).append(": ");
    text += spell(entry.value());
  }
  return value.is_object() ? fmt::format("{{{}}}", text) : fmt::format("[{}]", text);
}

class SchemaCompiler {
 public:
  explicit SchemaCompiler(const Json& root) : root_(root), document_(root, effort_) {}

  Rules compile() {
    const Json* current = &root_;
    try {
      rule_for({&root_});
      for (RuleId rule = 0; rule < sources_.size(); ++rule) {
        const Schemas schemas = sources_[rule];
        current = schemas.empty() ? &root_ : schemas[0];
        add_choices(rule, schemas, {});
      }
      rules_.measure_nesting(effort_);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::invalid_request) throw;
      document_.refuse(current, error.what());
    }
    if (rules_.rule_nesting[0] == kUnbounded) document_.refuse(find_impossible_part(), "no value can meet this part");
    return std::move(rules_);
  }

 private:
  // A rule is filled in later, so that recursion ends.
  RuleId rule_for(const Schemas& schemas) {
    const auto [entry, is_new] = rule_ids_.try_emplace(schemas, sources_.size());
    if (is_new) {
      sources_.push_back(schemas);
      rules_.rules.emplace_back();
    }
    return entry->second;
  }

  void add_shape(RuleId rule, Shape shape) {
    effort_.spend(kEffortOfShape);
    rules_.rules[rule].push_back(static_cast<ShapeId>(rules_.shapes.size()));
    rules_.shapes.push_back(std::move(shape));
  }

  // Rules are numbered from the outside in, so the last without a value is a cause.
  const Json* find_impossible_part() const {
    for (size_t rule = sources_.size(); rule-- > 0;) {
      const Schemas& schemas = sources_[rule];
      if (rules_.rule_nesting[rule] == kUnbounded && !schemas.empty() && schemas[0]->is_object()) return schemas[0];
    }
    return &root_;
  }

  // `chosen` holds the anyOf and oneOf lists of which `given` already has a branch.
  void add_choices(RuleId rule, const Schemas& given, const Schemas& chosen) {
    const Schemas schemas = document_.expand(given);
    for (const char* keyword : {"anyOf", "oneOf"}) {
      for (const Json* list : keyword_values(schemas, keyword)) {
        if (std::ranges::count(chosen, list) > 0) continue;
        if (chosen.size() == kMaxChoiceDepth) document_.refuse(list, "too many choices apply to one value");
        for (const Json& branch : *list) {
          Schemas narrowed = with(schemas, &branch);
          if (keyword == std::string_view("oneOf")) exclude_other_branches(*list, branch, narrowed);
          add_choices(rule, narrowed, with(chosen, list));
        }
        return;
      }
    }
    add_shapes(rule, schemas);
  }

  void exclude_other_branches(const Json& list, const Json& branch, Schemas& schemas) {
    const Schemas own = document_.expand(schemas);
    std::vector<std::string> needed;
    for (const Json& other : list) {
      if (&other != &branch && !document_.are_disjoint(own, document_.expand({&other}), needed)) {
        document_.refuse(&list,
                         "oneOf needs branches that differ in type, in value or in a constant property; use anyOf");
      }
    }
    if (needed.empty()) return;
    const auto [entry, is_new] = requirements_.try_emplace(needed);
    if (is_new) entry->second = document_.keep({{"required", needed}});
    schemas.push_back(entry->second);
  }

  // With no `type`, whoever writes `properties` means an object, and so on.
  uint32_t intended_types(const Schemas& schemas) const {
    const uint32_t types = document_.types(schemas);
    const auto implied = [&](Keywords keywords, uint32_t bits) {
      return first_keyword(schemas, keywords) != nullptr ? bits : 0;
    };
    const uint32_t hinted = implied(kNumberKeywords, kIntegerBit | kFractionBit) |
                            implied(kStringKeywords, kStringBit) | implied(kArrayKeywords, kArrayBit) |
                            implied(kObjectKeywords, kObjectBit);
    return types == kAllTypeBits && hinted != 0 ? hinted : types;
  }

  void add_shapes(RuleId rule, const Schemas& schemas) {
    if (const auto values = listed_spellings(schemas)) return add_shape(rule, LiteralShape{*values});
    const uint32_t types = intended_types(schemas);
    if ((types & kNullBit) != 0) add_shape(rule, LiteralShape{{"null"}});
    if ((types & kBooleanBit) != 0) add_shape(rule, LiteralShape{{"false", "true"}});
    if ((types & kIntegerBit) != 0) add_shape(rule, make_number(schemas));
    if ((types & kStringBit) != 0) add_shape(rule, make_string(schemas));
    if ((types & kArrayBit) != 0) add_shape(rule, make_array(schemas));
    if ((types & kObjectBit) != 0) add_shape(rule, make_object(schemas));
  }

  // Those values of enum and const that meet the other keywords too.
  std::optional<Schemas> valid_listed_values(const Schemas& schemas) {
    std::optional<Schemas> values = document_.listed_values(schemas);
    if (!values) return values;
    const uint32_t types = document_.types(schemas);
    const NumberRange range = document_.number_range(schemas);
    const StringShape string = (types & kStringBit) != 0 ? make_string(schemas) : StringShape{};
    std::erase_if(*values, [&](const Json* value) {
      if ((type_bit_of(*value) & types) == 0) return true;
      if (value->is_number()) return !range.contains(value->get<long double>());
      if (value->is_structured()) {
        const Json* keyword = first_keyword(schemas, value->is_array() ? kArrayKeywords : kObjectKeywords);
        if (keyword != nullptr) document_.refuse(keyword, "this keyword is not supported beside enum or const");
      }
      if (!value->is_string()) return false;
      const auto& text = value->get_ref<const std::string&>();
      const size_t length = unicode::count_characters(text);
      return length < string.length.least || length > string.length.most ||
             (string.pattern && !string.pattern->matches(text));
    });
    return values;
  }

  std::optional<std::vector<std::string>> listed_spellings(const Schemas& schemas) {
    const std::optional<Schemas> values = valid_listed_values(schemas);
    if (!values) return std::nullopt;
    std::vector<std::string> spellings;
    for (const Json* value : *values) {
      spellings.push_back(spell(*value));
      effort_.spend(spellings.back().size());
    }
    std::ranges::sort(spellings);
    spellings.erase(std::unique(spellings.begin(), spellings.end()), spellings.end());
    return spellings;
  }

  NumberShape make_number(const Schemas& schemas) {
    const NumberRange range = document_.number_range(schemas);
    try {
      return {compile_number_range(range, effort_)};
    } catch (const Error& error) {
      if (!range.multiple_of) throw;
      document_.refuse(first_keyword(schemas, {"multipleOf"}), error.what());
    }
  }

  StringShape make_string(const Schemas& schemas) {
    StringShape string{.length = document_.counts(schemas, "minLength", "maxLength")};
    std::vector<Regex> regexes;
    const Json* keyword = nullptr;
    try {
      for (const Json* format : keyword_values(schemas, "format")) {
        keyword = format;
        const std::optional<std::string> pattern = format_pattern(format->get_ref<const std::string&>());
        if (!pattern) fail("the format {} is not supported; describe it with a pattern", dump_json(*format));
        if (!pattern->empty()) regexes.push_back(parse_regex(*pattern));
        if (*format == "hostname") string.length.most = std::min(string.length.most, 253U);
      }
      for (const Json* pattern : keyword_values(schemas, "pattern")) {
        keyword = pattern;
        regexes.push_back(parse_regex(pattern->get_ref<const std::string&>()));
      }
      string.plain_only = !regexes.empty();
      if (string.plain_only) string.pattern = compile_regexes(regexes, effort_);
      if (string.plain_only) string.pattern->measure(string.length.least, effort_);
    } catch (const Error& error) {
      document_.refuse(keyword, error.what());
    }
    return string;
  }

  // The schemas of the item at `index`. Older drafts write prefixItems as items, and items as additionalItems.
  static Schemas item_schemas(const Schemas& schemas, size_t index) {
    Schemas found;
    for (const Json* schema : schemas) {
      const Json* first = first_keyword({schema}, {"prefixItems"});
      const Json* item = first_keyword({schema}, {"items"});
      if (item != nullptr && item->is_array())
        first = std::exchange(item, first_keyword({schema}, {"additionalItems"}));
      if (first != nullptr && index < first->size()) item = &(*first)[index];
      if (item != nullptr) found.push_back(item);
    }
    return found;
  }

  ArrayShape make_array(const Schemas& schemas) {
    ArrayShape array{.size = document_.counts(schemas, "minItems", "maxItems")};
    for (const char* keyword : {"prefixItems", "items"}) {
      for (const Json* list : keyword_values(schemas, keyword)) {
        while (list->is_array() && array.first_items.size() < list->size()) {
          array.first_items.push_back(rule_for(item_schemas(schemas, array.first_items.size())));
        }
      }
    }
    const Schemas items = item_schemas(schemas, array.first_items.size());
    array.other_items = rule_for(items);
    for (const Json* unique : keyword_values(schemas, "uniqueItems")) {
      if (*unique == true && array.size.most > 1 && array.distinct.empty()) make_distinct(unique, items, array);
    }
    return array;
  }

  void make_distinct(const Json* keyword, const Schemas& items, ArrayShape& array) {
    const std::optional<Schemas> values = plain_enum(items);
    if (!values || values->size() > kMaxDistinctItems || !array.first_items.empty()) {
      document_.refuse(keyword,
                       fmt::format("uniqueItems needs items from an enum of at most {} values", kMaxDistinctItems));
    }
    for (auto value = values->begin(); value != values->end(); ++value) {
      if (std::any_of(values->begin(), value, [&](const Json* other) { return are_same_value(**value, *other); }))
        continue;
      array.distinct.push_back(rule_for({document_.keep({{"const", **value}})}));
    }
    array.size.most = std::min(array.size.most, static_cast<uint32_t>(array.distinct.size()));
  }

  // The values that the schemas allow, if they simply list them.
  std::optional<Schemas> plain_enum(const Schemas& given) {
    const Schemas schemas = document_.expand(given);
    return first_keyword(schemas, {"anyOf", "oneOf"}) == nullptr ? valid_listed_values(schemas) : std::nullopt;
  }

  std::vector<std::string> member_names(const Schemas& schemas, bool& is_closed) {
    std::vector<std::string> names = document_.declared_names(schemas);
    const Schemas name_schemas = keyword_values(schemas, "propertyNames");
    if (name_schemas.empty()) return names;
    if (!names.empty()) document_.refuse(name_schemas[0], "propertyNames is not supported beside named properties");
    if (const std::optional<Schemas> listed = plain_enum(with(name_schemas, a_string_))) {
      is_closed = true;
      effort_.spend(listed->size() * listed->size() / 2);
      for (const Json* name : *listed) {
        if (std::ranges::count(names, name->get<std::string>()) == 0) names.push_back(*name);
      }
    }
    return names;
  }

  ObjectShape make_object(const Schemas& schemas) {
    ObjectShape object;
    // Beside `properties`, other names are written only where the schema speaks of them.
    bool is_closed = first_keyword(schemas, {"properties"}) != nullptr &&
                     first_keyword(schemas, {"additionalProperties", "patternProperties"}) == nullptr;
    const std::vector<std::string> names = member_names(schemas, is_closed);
    const std::vector<std::string> required = document_.required_names(schemas);
    for (const std::string& name : names) {
      const RuleId value = rule_for(document_.member_schemas(schemas, name));
      object.members.push_back({dump_json(name) + ": ", value, std::ranges::count(required, name) > 0});
    }
    if (!is_closed) add_free_members(schemas, names, object);

    const Counts size = document_.counts(schemas, "minProperties", "maxProperties");
    if (size.most < names.size()) {
      document_.refuse(first_keyword(schemas, {"maxProperties"}), "it is below the number of named properties");
    }
    if (size.least > required.size() && (size.least > 1 || !names.empty())) {
      document_.refuse(first_keyword(schemas, {"minProperties"}), "list the properties in `required` instead");
    }
    object.free_count.least = names.empty() ? size.least : 0;
    if (size.most != kUnbounded) {
      object.free_count.most = std::min(object.free_count.most, size.most - static_cast<uint32_t>(names.size()));
    }
    return object;
  }

  void add_free_members(const Schemas& schemas, const std::vector<std::string>& names, ObjectShape& object) {
    Schemas name_schemas = with(keyword_values(schemas, "propertyNames"), a_string_);
    Schemas value_schemas;
    for (const Json* schema : schemas) {
      const Json* value = first_keyword({schema}, {"additionalProperties"});
      if (const Json* patterns = first_keyword({schema}, {"patternProperties"});
          patterns != nullptr && !patterns->empty()) {
        if (patterns->size() > 1) document_.refuse(patterns, "patternProperties is supported with one pattern only");
        name_schemas.push_back(document_.keep({{"pattern", patterns->begin().key()}}, patterns));
        value = &patterns->front();
      }
      if (value != nullptr && *value == false) return;
      if (value != nullptr) value_schemas.push_back(value);
    }
    object.free_count.most = kUnbounded;
    object.free_value = rule_for(value_schemas);
    // A fresh `false` gives a rule without shapes, to which the names that are not taken are then added.
    object.free_name = rule_for(names.empty() ? name_schemas : Schemas{document_.keep(false)});
    if (names.empty()) return;
    StringShape other_name{compile_regexes({any_text_except({names.begin(), names.end()})}, effort_)};
    other_name.pattern->measure(0, effort_);
    add_shape(object.free_name, std::move(other_name));
  }

  const Json& root_;
  Effort effort_;
  SchemaDocument document_;
  const Json* a_string_ = document_.keep({{"type", "string"}});
  std::map<std::vector<std::string>, const Json*> requirements_;
  std::map<Schemas, RuleId> rule_ids_;
  std::vector<Schemas> sources_;  // Of each rule.
  Rules rules_;
};

}  // namespace

Rules compile_schema(const Json& schema) { return SchemaCompiler(schema).compile(); }

}  // namespace millrace::grammar
