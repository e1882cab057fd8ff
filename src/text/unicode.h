// UTF-8, white space, letter case and categories and normalisation.
#pragma once

#include <cstddef>
#include <cstdint>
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

// Where the run of white space that starts at `position` ends, and where the one that ends there starts.
size_t skip_white_space(std::string_view text, size_t position);
size_t skip_white_space_back(std::string_view text, size_t position, size_t limit);

// As far as tokenizers tell them apart. Controls are Cc, Cf and Co, and accents Mn.
enum class Category : uint8_t { other, control, punctuation, accent, other_mark };
Category category(char32_t code);

void append_upper(std::string& text, char32_t code);
void append_lower(std::string& text, char32_t code);

void append_nfc(std::string_view text, std::string& out);
void append_nfd(std::string_view text, std::string& out);
void append_compatible(std::string_view text, std::string& out);  // NFKC and NFKD are this, then NFC or NFD.

}  // namespace millrace::unicode
