#include "grammar/schema_document.h"

#include <algorithm>
#include <cmath>

#include "grammar/validator.h"

namespace millrace::grammar {
namespace {

void add_new_name(std::vector<std::string>& names, const std::string& name) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

bool forbids_everything(const Json* schema) {
  const Json* negated = schema->is_object() ? child_of(*schema, "not") : nullptr;
  return *schema == false || (negated != nullptr && (*negated == true || *negated == Json::object()));
}

}  // namespace

Schemas keyword_values(const Schemas& schemas, const char* keyword) {
  Schemas values;
  for (const Json* schema : schemas) {
    if (const auto value = schema->find(keyword); value != schema->end()) values.push_back(&*value);
  }
  return values;
}

// Older drafts write prefixItems as items, and items as additionalItems.
Schemas item_schemas(const Schemas& schemas, size_t index) {
  Schemas found;
  for (const Json* schema : schemas) {
    const Json* first = child_of(*schema, "prefixItems");
    const Json* item = child_of(*schema, "items");
    if (item != nullptr && item->is_array()) first = std::exchange(item, child_of(*schema, "additionalItems"));
    if (first != nullptr && index < first->size()) item = &(*first)[index];
    if (item != nullptr) found.push_back(item);
  }
  return found;
}

bool SchemaDocument::admits(const Schemas& schemas, const Json& value) const {
  return std::ranges::none_of(schemas, [&](const Json* schema) {
    const Json* listed = child_of(*schema, "enum");
    effort_.spend(10 + (listed != nullptr ? listed->size() / 16 : 0));
    return find_violation(schema_, *schema, value).has_value();
  });
}

Schemas SchemaDocument::expand(const Schemas& schemas) const {
  Schemas all;
  for (Schemas open(schemas.rbegin(), schemas.rend()); !open.empty();) {
    const Json* schema = open.back();
    open.pop_back();
    effort_.spend(all.size() + 1);
    if (std::ranges::count(all, schema) > 0) continue;
    effort_.spend(schema->size());
    all.push_back(schema);
    for (const Json* parts : keyword_values({schema}, "allOf")) {
      for (size_t i = parts->size(); i-- > 0;) open.push_back(&(*parts)[i]);
    }
    for (const Json* reference : keyword_values({schema}, "$ref")) open.push_back(&schema_.target(*reference));
  }
  return all;
}

uint32_t SchemaDocument::types(const Schemas& schemas) {
  uint32_t common = std::ranges::any_of(schemas, forbids_everything) ? 0U : kAllTypeBits;
  for (const Json* type : keyword_values(schemas, "type")) common &= type_bits_named(*type);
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

Counts SchemaDocument::counts(const Schemas& schemas, const char* least, const char* most) {
  const auto read = [](const Json* value) {
    return static_cast<uint32_t>(std::min<double>(value->get<double>(), kUnbounded - 1));
  };
  Counts result;
  for (const Json* value : keyword_values(schemas, least)) result.least = std::max(result.least, read(value));
  for (const Json* value : keyword_values(schemas, most)) result.most = std::min(result.most, read(value));
  return result;
}

NumberRange SchemaDocument::number_range(const Schemas& schemas) {
  const auto read = [](const Json* value) { return value->get<long double>(); };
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
  for (const Json* step : keyword_values(schemas, "multipleOf")) {
    if (can_enforce_step(step->get<double>())) range.multiple_of = step->get<double>();
  }
  range.integers_only = (types(schemas) & kFractionBit) == 0;
  return range;
}

std::vector<std::string> SchemaDocument::declared_names(const Schemas& schemas) const {
  std::vector<std::string> names;
  // A condition may call for members of its own.
  Schemas all = schemas;
  for (const char* keyword : {"then", "else"})
    std::ranges::copy(expand(keyword_values(schemas, keyword)), std::back_inserter(all));
  Schemas needs;
  for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
    for (const Json* each : keyword_values(schemas, keyword)) {
      for (const Json& need : *each) need.is_array() ? needs.push_back(&need) : all.push_back(&need);
    }
  }
  for (const Json* properties : keyword_values(all, "properties")) {
    effort_.spend(properties->size() * (properties->size() + names.size()) / 2);
    for (const auto& property : properties->get_ref<const Json::object_t&>()) add_new_name(names, property.first);
  }
  for (const std::string& name : required_names(all)) add_new_name(names, name);
  for (const Json* need : needs) {
    effort_.spend(need->size() * (need->size() + names.size()));
    for (const Json& name : *need) add_new_name(names, name);
  }
  return names;
}

std::vector<std::string> SchemaDocument::required_names(const Schemas& schemas) const {
  std::vector<std::string> names;
  for (const Json* list : keyword_values(schemas, "required")) {
    effort_.spend(list->size() * (list->size() + names.size()) / 2);
    for (const Json& name : *list) {
      add_new_name(names, name);
    }
  }
  return names;
}

Schemas SchemaDocument::member_schemas(const Schemas& schemas, const std::string& name) const {
  Schemas found;
  for (const Json* schema : schemas) {
    const size_t before = found.size();
    const Json* properties = child_of(*schema, "properties");
    if (const Json* member = properties == nullptr ? nullptr : child_of(*properties, name)) found.push_back(member);
    for (const Json* patterns : keyword_values({schema}, "patternProperties")) {
      effort_.spend(10 * patterns->size());
      for (const auto& [source, member] : patterns->get_ref<const Json::object_t&>()) {
        if (schema_.pattern(source).is_found_in(name)) found.push_back(&member);
      }
    }
    if (const Json* other = child_of(*schema, "additionalProperties"); other != nullptr && found.size() == before)
      found.push_back(other);
  }
  return found;
}

bool SchemaDocument::have_no_common_scalar(const Schemas& a, const Schemas& b) const {
  Schemas both = a;
  both.insert(both.end(), b.begin(), b.end());
  if (!keyword_values(both, "nullable").empty()) return false;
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
