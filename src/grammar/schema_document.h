// Reading a JSON Schema: references, the keywords that apply to one value, and the paths for messages.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "grammar/numbers.h"
#include "grammar/rules.h"

namespace millrace::grammar {

// Schemas that a value must meet all at once, or the values of one keyword in those.
using Schemas = std::vector<const Json*>;

// JSON's types, as bits. `number` in a schema is both kinds of number.
enum TypeBit : uint32_t {
  kNullBit = 1,
  kBooleanBit = 2,
  kIntegerBit = 4,
  kFractionBit = 8,
  kStringBit = 16,
  kArrayBit = 32,
  kObjectBit = 64,
  kAllTypeBits = 127,
};

uint32_t type_bit_of(const Json& value);
bool are_same_value(const Json& a, const Json& b);  // Whatever the order of their keys.

// The values of `keyword` in those of `schemas` that have it.
Schemas keyword_values(const Schemas& schemas, const char* keyword);

class SchemaDocument {
 public:
  SchemaDocument(const Json& root, Effort& effort) : root_(root), effort_(effort) {}

  // `schemas` and all that their $ref and allOf bring in. Throws for a keyword that is never enforced.
  Schemas expand(const Schemas& schemas) const;

  // These take expanded schemas.
  uint32_t types(const Schemas& schemas) const;
  std::optional<Schemas> listed_values(const Schemas& schemas) const;  // By enum and const.
  Counts counts(const Schemas& schemas, const char* least, const char* most) const;
  NumberRange number_range(const Schemas& schemas) const;
  std::vector<std::string> declared_names(const Schemas& schemas) const;
  std::vector<std::string> required_names(const Schemas& schemas) const;
  Schemas member_schemas(const Schemas& schemas, const std::string& name) const;

  // Whether no value that meets `a` meets `b`, provided that it has the members which this adds to `needed`.
  bool are_disjoint(const Schemas& a, const Schemas& b, std::vector<std::string>& needed) const;

  // Keeps a schema that the compiler has made. Messages about it give the path of `origin`.
  const Json* keep(Json schema, const Json* origin = nullptr);

  std::string path_of(const Json* part) const;
  [[noreturn]] void refuse(const Json* part, std::string_view problem) const;

 private:
  const Json* resolve(const Json& reference) const;
  void check_keywords(const Json& schema) const;
  bool have_no_common_scalar(const Schemas& a, const Schemas& b) const;

  const Json& root_;
  Effort& effort_;
  std::deque<std::pair<Json, const Json*>> made_;
};

}  // namespace millrace::grammar
