#include "base/names.h"

#include <algorithm>
#include <clocale>
#include <cwctype>

#include "base/utf8.h"

namespace millrace {
namespace {

char32_t lower_case(char32_t code) {
  if (code < 0x80) return code >= 'A' && code <= 'Z' ? code + ('a' - 'A') : code;
  static const auto unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  return unicode != nullptr ? towlower_l(code, unicode) : code;
}

std::u32string fold_case_and_spaces(std::string_view text) {
  constexpr std::u32string_view kSkipped = U" \t\r\n_\u00A0\u200B\uFEFF";
  std::u32string folded = fold_case(text);
  std::erase_if(folded, [&](char32_t code) { return kSkipped.find(code) != std::u32string_view::npos; });
  return folded;
}

}  // namespace

std::string_view trim_spaces(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpaces)));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::u32string fold_case(std::string_view text) {
  std::u32string folded;
  while (!text.empty()) {
    const Utf8Character character = first_utf8_character(text);
    folded += lower_case(character.code);
    text.remove_prefix(std::max(character.bytes, 1));
  }
  return folded;
}

std::u32string fold_name(std::string_view name) {
  std::u32string folded = fold_case_and_spaces(name);
  std::erase(folded, U'-');
  return folded;
}

std::u32string fold_label(std::string_view label) {
  const std::u32string codes = fold_case_and_spaces(label);
  const auto is_digit = [&codes](size_t at) { return codes[at] >= U'0' && codes[at] <= U'9'; };
  std::u32string folded;
  for (size_t at = 0; at < codes.size(); ++at) {
    const bool joins_words = at > 0 && at + 1 < codes.size() && !(is_digit(at - 1) && is_digit(at + 1));
    if (codes[at] != U'-' || !joins_words) folded += codes[at];
  }
  return folded;
}

}  // namespace millrace
