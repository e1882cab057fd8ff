// UTF-8, white space, letter case and normalisation form C.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace millrace::unicode {

inline constexpr std::string_view kReplacement = "\xEF\xBF\xBD";  // U+FFFD

struct Decoded {
  enum Status { ok, invalid, cut_short };
  char32_t code = 0;
  size_t size = 1;  // If not ok, the bytes that one U+FFFD stands for.
  Status status = ok;
};

// The character at `position`, which lies inside `text`.
Decoded decode(std::string_view text, size_t position);
void append(std::string& text, char32_t code);

// The characters that begin in `text`, which may start or end inside one.
size_t count_characters(std::string_view text);

// Where the character that ends at `position` begins.
size_t previous(std::string_view text, size_t position);

bool is_white_space(char32_t code);

void append_upper(std::string& text, char32_t code);
void append_lower(std::string& text, char32_t code);

// Returns `text` itself or a view of `buffer`.
std::string_view to_nfc(std::string_view text, std::string& buffer);

}  // namespace millrace::unicode
