// JSON Schema to rules. What they cannot enforce they let through, and leave to the validator.
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <map>
#include <utility>

#include "grammar/formats.h"
#include "grammar/regex.h"
#include "grammar/rules.h"
#include "grammar/schema_document.h"

namespace millrace::grammar {
namespace {

constexpr size_t kMaxChoiceDepth = 32;
constexpr size_t kMaxDistinctItems = 64;
constexpr size_t kEffortOfShape = 500;
constexpr size_t kEffortOfPattern = 8'000'000;

using Keywords = std::initializer_list<const char*>;
const Keywords kNumberKeywords = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"};
const Keywords kStringKeywords = {"minLength", "maxLength", "pattern", "format"};
const Keywords kArrayKeywords = {"items", "prefixItems", "minItems", "maxItems", "uniqueItems"};
const Keywords kObjectKeywords = {"properties",    "required",      "additionalProperties", "patternProperties",
                                  "propertyNames", "minProperties", "maxProperties"};
const Keywords kValidatorsKeywords = {"if",
                                      "contains",
                                      "dependencies",
                                      "dependentRequired",
                                      "dependentSchemas",
                                      "unevaluatedItems",
                                      "unevaluatedProperties"};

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
  explicit SchemaCompiler(const Schema& schema) : schema_(schema), document_(schema, effort_) {}

  Rules compile(size_t entries) {
    const Json* current = &schema_.root();
    try {
      for (size_t entry = 0; entry < entries; ++entry) rule_for({&schema_.entry(entry)});
      for (RuleId rule = 0; rule < sources_.size(); ++rule) {
        const Schemas schemas = sources_[rule];
        current = schemas.empty() ? &schema_.root() : schemas[0];
        add_choices(rule, schemas, {});
      }
      rules_.measure_nesting(effort_);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::invalid_request) throw;
      schema_.refuse(current, error.what());
    }
    for (size_t entry = 0; entry < entries; ++entry) {
      if (rules_.rule_nesting[rule_ids_.at({&schema_.entry(entry)})] == kUnbounded)
        schema_.refuse(find_impossible_part(), "no value can meet this part");
    }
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
    return &schema_.root();
  }

  // `chosen` holds the anyOf and oneOf lists of which `given` already has a branch.
  void add_choices(RuleId rule, const Schemas& given, const Schemas& chosen) {
    const Schemas schemas = document_.expand(given);
    // OpenAPI's `nullable` allows null whatever else its schema says.
    if (first_keyword(schemas, {"nullable"}) != nullptr && document_.admits(sources_[rule], nullptr))
      add_shape(rule, LiteralShape{{"null"}});
    for (const char* keyword : {"anyOf", "oneOf"}) {
      for (const Json* list : keyword_values(schemas, keyword)) {
        if (std::ranges::count(chosen, list) > 0) continue;
        if (chosen.size() == kMaxChoiceDepth) schema_.refuse(list, "too many choices apply to one value");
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
      if (&other == &branch || document_.are_disjoint(own, document_.expand({&other}), needed)) continue;
      rules_.is_exact = false;
    }
    if (needed.empty()) return;
    const auto [entry, is_new] = requirements_.try_emplace(needed);
    if (is_new) entry->second = document_.keep({{"required", needed}});
    schemas.push_back(entry->second);
  }

  // With no `type`, whoever writes `properties` means an object, and so on.
  uint32_t intended_types(const Schemas& schemas) const {
    const uint32_t types = SchemaDocument::types(schemas);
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
    if (types != 0 &&
        (first_keyword(schemas, kValidatorsKeywords) != nullptr || first_keyword(schemas, {"not"}) != nullptr))
      rules_.is_exact = false;
    if ((types & kNullBit) != 0) add_shape(rule, LiteralShape{{"null"}});
    if ((types & kBooleanBit) != 0) add_shape(rule, LiteralShape{{"false", "true"}});
    if ((types & kIntegerBit) != 0) add_number(rule, schemas);
    if ((types & kStringBit) != 0) add_shape(rule, make_string(schemas));
    if ((types & kArrayBit) != 0) add_shape(rule, make_array(schemas));
    if ((types & kObjectBit) != 0) add_shape(rule, make_object(schemas));
  }

  // Those values of enum and const that meet the other keywords too.
  std::optional<Schemas> valid_listed_values(const Schemas& schemas) {
    std::optional<Schemas> values = document_.listed_values(schemas);
    if (values) std::erase_if(*values, [&](const Json* value) { return !document_.admits(schemas, *value); });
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

  void add_number(RuleId rule, const Schemas& schemas) {
    const NumberRange range = SchemaDocument::number_range(schemas);
    for (const Json* step : keyword_values(schemas, "multipleOf"))
      rules_.is_exact &= range.multiple_of == step->get<double>();
    const auto known = std::ranges::find(numbers_, range, &std::pair<NumberRange, ShapeId>::first);
    if (known != numbers_.end()) return rules_.rules[rule].push_back(known->second);
    numbers_.emplace_back(range, rules_.shapes.size());
    add_shape(rule, NumberShape{compile_number_range(range, effort_)});
  }

  // `surely` are expressions that it matches in any case. `more` gives others, which may be beyond an automaton.
  StringShape make_string(const Schemas& schemas, const std::vector<Regex>& surely = {},
                          const std::function<std::vector<Regex>()>& more = {}) {
    StringShape string{.length = SchemaDocument::counts(schemas, "minLength", "maxLength")};
    const auto compile = [&](const std::vector<Regex>& regexes, Effort& effort) {
      if (regexes.empty()) return;
      Dfa dfa = compile_regexes(regexes, effort);
      dfa.measure(string.length.least, effort);
      string.pattern = std::move(dfa);
      string.plain_only = true;
    };
    Effort own(kEffortOfPattern);
    try {
      std::vector<Regex> regexes = more ? more() : std::vector<Regex>();
      regexes.insert(regexes.end(), surely.begin(), surely.end());
      for (const Json* format : keyword_values(schemas, "format")) {
        const std::string pattern = format_pattern(format->get_ref<const std::string&>()).value_or("");
        if (!pattern.empty()) regexes.push_back(parse_regex(pattern));
        if (*format == "hostname") string.length.most = std::min(string.length.most, 253U);
      }
      for (const Json* pattern : keyword_values(schemas, "pattern"))
        regexes.push_back(parse_regex(pattern->get_ref<const std::string&>()));
      compile(regexes, own);
    } catch (const Error&) {
      rules_.is_exact = false;
      compile(surely, effort_);
    }
    effort_.spend(own.spent() / 4);
    return string;
  }

  ArrayShape make_array(const Schemas& schemas) {
    ArrayShape array{.size = SchemaDocument::counts(schemas, "minItems", "maxItems")};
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
      if (*unique == true && array.size.most > 1 && array.distinct.empty()) make_distinct(items, array);
    }
    return array;
  }

  void make_distinct(const Schemas& items, ArrayShape& array) {
    const std::optional<Schemas> values = plain_enum(items);
    if (!values || values->size() > kMaxDistinctItems || !array.first_items.empty()) {
      rules_.is_exact = false;
      return;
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
    return first_keyword(schemas, {"anyOf", "oneOf", "nullable"}) == nullptr ? valid_listed_values(schemas)
                                                                             : std::nullopt;
  }

  std::vector<std::string> member_names(const Schemas& schemas, bool& is_closed) {
    std::vector<std::string> names = document_.declared_names(schemas);
    const Schemas name_schemas = keyword_values(schemas, "propertyNames");
    if (name_schemas.empty()) return names;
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
    const Counts size = SchemaDocument::counts(schemas, "minProperties", "maxProperties");
    // Beside `properties`, other names are written only where the schema speaks of them.
    bool is_closed = first_keyword(schemas, {"properties"}) != nullptr &&
                     first_keyword(schemas, {"additionalProperties", "patternProperties", "propertyNames"}) == nullptr;
    const std::vector<std::string> names = member_names(schemas, is_closed);
    const std::vector<std::string> required = document_.required_names(schemas);
    for (const std::string& name : names) {
      const bool is_allowed = document_.admits(keyword_values(schemas, "propertyNames"), name);
      const RuleId value = rule_for(is_allowed ? document_.member_schemas(schemas, name) : Schemas{nothing_});
      object.members.push_back({dump_json(name) + ": ", value, std::ranges::count(required, name) > 0});
    }
    if (!is_closed || size.least > names.size()) add_free_members(schemas, names, object);

    if (size.most < names.size() || (size.least > required.size() && !names.empty())) rules_.is_exact = false;
    object.free_count.least = names.empty() ? size.least : 0;
    if (size.most != kUnbounded)
      object.free_count.most =
          std::min(object.free_count.most, size.most - std::min(size.most, static_cast<uint32_t>(names.size())));
    return object;
  }

  // One kind for each pattern, and one for the other names if there is no pattern or additionalProperties is given.
  void add_free_members(const Schemas& schemas, const std::vector<std::string>& names, ObjectShape& object) {
    const Schemas name_schemas = with(keyword_values(schemas, "propertyNames"), a_string_);
    std::vector<std::pair<std::string, const Json*>> patterns;
    Schemas other_values;  // For any free name,
    Schemas rest_values;   // and for those that match no pattern.
    for (const Json* schema : schemas) {
      const size_t before = patterns.size();
      for (const Json* own : keyword_values({schema}, "patternProperties")) {
        for (const auto& [source, value] : own->get_ref<const Json::object_t&>()) patterns.emplace_back(source, &value);
      }
      if (const Json* value = child_of(*schema, "additionalProperties"))
        (patterns.size() == before ? other_values : rest_values).push_back(value);
    }
    if (std::ranges::any_of(other_values, [](const Json* value) { return *value == false; })) return;
    // A name may match several patterns, and a name's schema may say more than a string's shape can.
    if (patterns.size() > 1 || (name_schemas.size() > 1 && !(names.empty() && patterns.empty())))
      rules_.is_exact = false;

    std::vector<Regex> undeclared;
    if (!names.empty()) undeclared.push_back(any_text_except({names.begin(), names.end()}));
    const auto add_kind = [&](const Schemas& values, const std::function<std::vector<Regex>()>& more) {
      // A fresh `false` gives a rule without shapes, to which that of the names is then added.
      const bool is_plain = names.empty() && patterns.empty();
      const RuleId name = rule_for(is_plain ? name_schemas : Schemas{document_.keep(false)});
      if (!is_plain) add_shape(name, make_string(document_.expand(name_schemas), undeclared, more));
      object.free_members.push_back({name, rule_for(values)});
      object.free_count.most = kUnbounded;
      rules_.has_free_names = true;
    };
    for (const auto& pattern : patterns)
      add_kind(with(other_values, pattern.second), [&] { return std::vector{parse_regex(pattern.first)}; });
    rest_values.insert(rest_values.end(), other_values.begin(), other_values.end());
    if (!patterns.empty() && (rest_values.empty() || *rest_values[0] == false)) return;
    add_kind(rest_values, [&] {
      std::vector<Regex> regexes;
      regexes.reserve(patterns.size());
      for (const auto& pattern : patterns) regexes.push_back(any_text_without(pattern.first));
      return regexes;
    });
  }

  const Schema& schema_;
  Effort effort_;
  SchemaDocument document_;
  const Json* a_string_ = document_.keep({{"type", "string"}});
  const Json* nothing_ = document_.keep(false);
  std::vector<std::pair<NumberRange, ShapeId>> numbers_;
  std::map<std::vector<std::string>, const Json*> requirements_;
  std::map<Schemas, RuleId> rule_ids_;
  std::vector<Schemas> sources_;  // Of each rule.
  Rules rules_;
};

}  // namespace

Rules compile_schema(const Schema& schema, size_t entries) { return SchemaCompiler(schema).compile(entries); }

}  // namespace millrace::grammar
