#include "grammar/describe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "grammar/schema_document.h"

namespace millrace {
namespace {

using grammar::keyword_values;
using grammar::Schemas;

constexpr size_t kEffortOfDescribing = 2000;

class Describer {
 public:
  explicit Describer(const grammar::Schema& schema) : document_(schema, effort_) {}

  std::string describe(const Json& root) {
    std::vector<std::string> notes;
    const std::string shape = shape_of({&root}, "", notes);
    return notes.empty() ? shape : fmt::format("// {}\n{}", fmt::join(notes, "; "), shape);
  }

 private:
  static void add_notes(const Schemas& schemas, std::vector<std::string>& notes) {
    for (const char* keyword :
         {"description", "format", "pattern", "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum",
          "multipleOf", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems"}) {
      for (const Json* value : keyword_values(schemas, keyword)) {
        std::string text = value->is_string() ? value->get<std::string>() : dump_json(*value);
        std::ranges::replace(text, '\n', ' ');
        notes.push_back(keyword == std::string_view("description") ? text : fmt::format("{} {}", keyword, text));
      }
    }
  }

  std::string shape_of(const Schemas& given, const std::string& indent, std::vector<std::string>& notes) {
    effort_.spend(kEffortOfDescribing);
    const Schemas schemas = document_.expand(given);
    if (std::ranges::any_of(schemas, [&](const Json* schema) { return std::ranges::count(around_, schema) > 0; }))
      return "(nested, as above)";
    if (around_.size() > 4 * size_t{grammar::kMaxNesting}) return "any";
    around_.insert(around_.end(), schemas.begin(), schemas.end());
    add_notes(schemas, notes);
    std::vector<std::string> choices;
    for (const Json* value : document_.listed_values(schemas).value_or(Schemas())) choices.push_back(dump_json(*value));
    const bool has_members = !keyword_values(schemas, "properties").empty();
    for (const char* keyword : {"anyOf", "oneOf"}) {
      for (const Json* list : has_members ? Schemas() : keyword_values(schemas, keyword)) {
        for (const Json& branch : *list) choices.push_back(shape_of({&branch}, indent, notes));
      }
    }
    if (choices.empty()) add_types(schemas, indent, notes, choices);
    if (std::ranges::any_of(keyword_values(schemas, "nullable"), [](const Json* flag) { return *flag == true; }))
      choices.emplace_back("null");
    around_.resize(around_.size() - schemas.size());
    return choices.empty() ? "nothing" : fmt::format("{}", fmt::join(choices, " | "));
  }

  void add_types(const Schemas& schemas, const std::string& indent, std::vector<std::string>& notes,
                 std::vector<std::string>& choices) {
    uint32_t types = grammar::SchemaDocument::types(schemas);
    if (types == grammar::kAllTypeBits && !keyword_values(schemas, "properties").empty()) types = grammar::kObjectBit;
    if (types == grammar::kAllTypeBits && !keyword_values(schemas, "items").empty()) types = grammar::kArrayBit;
    if (types == grammar::kAllTypeBits) return void(choices.emplace_back("any"));
    if ((types & grammar::kObjectBit) != 0) choices.push_back(object_of(schemas, indent));
    if ((types & grammar::kArrayBit) != 0) choices.push_back(array_of(schemas, indent, notes));
    if ((types & grammar::kStringBit) != 0) choices.emplace_back("string");
    if ((types & grammar::kIntegerBit) != 0)
      choices.emplace_back((types & grammar::kFractionBit) != 0 ? "number" : "integer");
    if ((types & grammar::kBooleanBit) != 0) choices.emplace_back("boolean");
    if ((types & grammar::kNullBit) != 0) choices.emplace_back("null");
  }

  std::string array_of(const Schemas& schemas, const std::string& indent, std::vector<std::string>& notes) {
    std::vector<std::string> items;
    const Schemas others = grammar::item_schemas(schemas, SIZE_MAX);
    while (grammar::item_schemas(schemas, items.size()) != others)
      items.push_back(shape_of(grammar::item_schemas(schemas, items.size()), indent, notes));
    if (items.empty() || !others.empty()) items.push_back(shape_of(others, indent, notes) + ", ...");
    return fmt::format("[{}]", fmt::join(items, ", "));
  }

  std::string object_of(const Schemas& schemas, const std::string& indent) {
    const std::vector<std::string> required = document_.required_names(schemas);
    std::string lines;
    const auto add = [&](const std::string& key, const Schemas& value, std::vector<std::string> notes) {
      lines += fmt::format("{}  {}: {}", indent, key, shape_of(value, indent + "  ", notes));
      lines += notes.empty() ? "\n" : fmt::format(" // {}\n", fmt::join(notes, "; "));
    };
    for (const std::string& name : document_.declared_names(schemas)) {
      add(dump_json(name), document_.member_schemas(schemas, name),
          std::vector<std::string>(std::ranges::count(required, name) > 0 ? 0 : 1, "optional"));
    }
    const Schemas others = keyword_values(schemas, "additionalProperties");
    if (!others.empty() && *others[0] != false) add("(any key)", others, {});
    return lines.empty() ? "object" : fmt::format("{{\n{}{}}}", lines, indent);
  }

  grammar::Effort effort_;
  grammar::SchemaDocument document_;
  Schemas around_;
};

}  // namespace

std::string describe_schema(const Json& schema) {
  const grammar::Schema read(schema);
  return Describer(read).describe(read.root());
}

}  // namespace millrace
