// A template's source as tokens, with white space trimmed as by jinja2's trim_blocks and lstrip_blocks.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace millrace::jinja {

struct Lexeme {
  enum Kind { data, name, string, number, symbol, end };  // The tags' delimiters are symbols.
  Kind kind = end;
  std::string text;
  int line = 0;
};

// The last lexeme is `end`.
std::vector<Lexeme> lex(std::string_view source);

}  // namespace millrace::jinja
