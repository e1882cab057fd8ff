// A parsed template.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/builtins.h"
#include "text/jinja/value.h"

namespace millrace::jinja {

// The comments list a node's children.
enum class Syntax {
  literal,
  variable,
  list,         // The elements.
  tuple,        // The elements.
  mapping,      // Keys and values in turn.
  attribute,    // The object.
  item,         // The object and the key.
  slice,        // The object, start, stop and step.
  call,         // The arguments of the function `name`.
  method,       // The object and the arguments.
  builtin,      // A filter's or a test's subject and arguments.
  keyword,      // The value of the argument `name`.
  negation,     // The operand of `not`.
  conjunction,  // Both operands.
  disjunction,  // Both operands.
  binary,       // Both operands of `operation`.
  choice,       // The condition and the two results.
  capture,      // A block, whose output is the value.

  block,       // The statements.
  output,      // The expression.
  branch,      // The condition and the two blocks.
  loop,        // The target, the sequence, the condition, the body, and the block for an empty sequence.
  assignment,  // The target and the value.
  scope,       // A block whose variables end with it.
  macro,       // The body, and a keyword for each parameter with its default.
  leave_loop,
  next_item,
};

struct Node {
  Syntax kind = Syntax::literal;
  int line = 0;
  int height = 0;
  std::string name;
  std::vector<Node> children;
  Value value;                // Of a literal.
  Builtin builtin = nullptr;  // Null for an unknown filter or test, which is an error only where it is reached.
  Operation operation = nullptr;
};

// Throws, with the line, for a template that is malformed or uses a tag that is not supported.
Node parse(std::string_view source);

}  // namespace millrace::jinja
