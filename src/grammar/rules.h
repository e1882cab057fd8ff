// A compiled schema: rules, each a choice of shapes, which refer to rules in turn.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/json_fwd.h"
#include "grammar/dfa.h"

namespace millrace::grammar {

inline constexpr uint32_t kMaxNesting = 64;  // Of arrays and objects in a document.

using RuleId = uint32_t;
using ShapeId = uint32_t;

struct Counts {
  uint32_t least = 0;
  uint32_t most = kUnbounded;
};

struct LiteralShape {
  std::vector<std::string> spellings;  // JSON texts, sorted and distinct.
};

struct NumberShape {
  Dfa digits;
};

struct StringShape {
  std::optional<Dfa> pattern;  // Over the characters that the JSON text stands for.
  Counts length;
  bool plain_only = false;  // No escape where the character itself may stand.
};

struct ArrayShape {
  std::vector<RuleId> first_items;
  RuleId other_items = 0;
  Counts size;
  std::vector<RuleId> distinct;  // If not empty, the items are some of these, each at most once.
};

struct Member {
  std::string opening;  // As in `"name": `.
  RuleId value = 0;
  bool required = false;
};

// The declared members in their order, then any with free names.
struct ObjectShape {
  std::vector<Member> members;
  RuleId free_name = 0;
  RuleId free_value = 0;
  Counts free_count = {0, 0};
};

using Shape = std::variant<LiteralShape, NumberShape, StringShape, ArrayShape, ObjectShape>;

struct Rules {
  std::vector<std::vector<ShapeId>> rules;  // The document is rule 0.
  std::vector<Shape> shapes;

  // The least nesting that a value needs; kUnbounded if there is no such value.
  std::vector<uint32_t> rule_nesting;
  std::vector<uint32_t> shape_nesting;

  void measure_nesting(Effort& effort);
};

// Throws Error (invalid_request), with the keyword and its path.
Rules compile_schema(const Json& schema);

}  // namespace millrace::grammar
