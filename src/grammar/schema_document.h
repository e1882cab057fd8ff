// What the keywords that apply to one value say together.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "grammar/json_values.h"
#include "grammar/numbers.h"
#include "grammar/rules.h"
#include "grammar/schema.h"

namespace millrace::grammar {

// Schemas that a value must meet all at once, or the values of one keyword in those.
using Schemas = std::vector<const Json*>;

// The values of `keyword` in those of `schemas` that have it.
Schemas keyword_values(const Schemas& schemas, const char* keyword);

// The schemas of the item at `index`.
Schemas item_schemas(const Schemas& schemas, size_t index);

class SchemaDocument {
 public:
  SchemaDocument(const Schema& schema, Effort& effort) : schema_(schema), effort_(effort) {}

  Schemas expand(const Schemas& schemas) const;  // With all that their $ref and allOf bring in.
  bool admits(const Schemas& schemas, const Json& value) const;

  // These take expanded schemas.
  static uint32_t types(const Schemas& schemas);
  static Counts counts(const Schemas& schemas, const char* least, const char* most);
  static NumberRange number_range(const Schemas& schemas);
  std::optional<Schemas> listed_values(const Schemas& schemas) const;  // By enum and const.
  std::vector<std::string> declared_names(const Schemas& schemas) const;
  std::vector<std::string> required_names(const Schemas& schemas) const;
  Schemas member_schemas(const Schemas& schemas, const std::string& name) const;

  // Whether no value that meets `a` meets `b`, provided that it has the members which this adds to `needed`.
  bool are_disjoint(const Schemas& a, const Schemas& b, std::vector<std::string>& needed) const;

  const Json* keep(Json schema) { return &made_.emplace_back(std::move(schema)); }  // One that the compiler has made.

 private:
  bool have_no_common_scalar(const Schemas& a, const Schemas& b) const;

  const Schema& schema_;
  Effort& effort_;
  std::deque<Json> made_;
};

}  // namespace millrace::grammar
