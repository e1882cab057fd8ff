// A compiled schema: rules, each a choice of shapes, which refer to rules in turn.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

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
  bool is_bare = false;     // Plain text, with neither quotes nor escapes.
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

struct FreeMember {
  RuleId name = 0;
  RuleId value = 0;
};

// The declared members in their order, then any with free names. Among those may come optional ones that were left out.
struct ObjectShape {
  std::vector<Member> members;
  std::vector<FreeMember> free_members;  // Their kinds.
  Counts free_count = {0, 0};
};

using Shape = std::variant<LiteralShape, NumberShape, StringShape, ArrayShape, ObjectShape>;

// A reply is free text with calls in it, or, if `rule` is not 0, it may be one document of rule 0.
struct CallMarks {
  std::string marker;  // Its first byte occurs in it once.
  RuleId rule = 0;
  bool may_start_unmarked = false;
};

struct Rules {
  std::vector<std::vector<ShapeId>> rules;  // The document is rule 0.
  std::vector<Shape> shapes;
  std::optional<CallMarks> calls;
  std::string reasoning_end;  // If not empty, free text up to this comes first.
  bool is_exact = true;       // Every document that they let through is valid, unless it repeats a key.
  bool has_free_names = false;

  // The least nesting that a value needs; kUnbounded if there is no such value.
  std::vector<uint32_t> rule_nesting;
  std::vector<uint32_t> shape_nesting;

  void measure_nesting(Effort& effort);
};

class Schema;

// The schema's entries become the first rules. Throws Error (invalid_request), with the keyword and its path.
Rules compile_schema(const Schema& schema, size_t entries);

}  // namespace millrace::grammar
