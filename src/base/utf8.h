// Checking, decoding and repairing UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace millrace {

struct Utf8Character {
  char32_t code = 0;
  int bytes = 0;  // 0: no valid character starts here.
};

// The character at the start of `text`. Overlong forms, surrogates and characters that are cut short are invalid.
Utf8Character first_utf8_character(std::string_view text);

bool is_valid_utf8(std::string_view text);

// Each byte that belongs to no valid character becomes U+FFFD.
std::string replace_invalid_utf8(std::string_view text);

}  // namespace millrace
