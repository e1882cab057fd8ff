// The regular expressions of JSON Schema's `pattern`, parsed.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "grammar/dfa.h"

namespace millrace::grammar {

// Half-open ranges of characters: ascending and apart.
using CodeSet = std::vector<std::pair<char32_t, char32_t>>;

bool holds(const CodeSet& set, char32_t code);

struct Regex {
  enum Kind { sequence, choice, character, repeat, text_start, text_end, ahead, not_ahead, behind };
  Kind kind = sequence;
  std::vector<Regex> parts;
  CodeSet set;
  uint32_t least = 0;
  uint32_t most = 0;
};

// Validators disagree on whether \d, \w and \s reach beyond ASCII. The result matches only what all of them accept.
// Throws for an expression that is malformed or not regular.
Regex parse_regex(std::string_view source);

void require_pattern_size(std::string_view source);

// Matches every text in which `source` finds no match.
Regex any_text_without(std::string_view source);

// Matches every text but these.
Regex any_text_except(const std::vector<std::string_view>& texts);

// Accepts the texts in which each of the expressions finds a match. Its distances are not yet measured.
Dfa compile_regexes(const std::vector<Regex>& regexes, Effort& effort);

}  // namespace millrace::grammar
