#include "text/character_map.h"

#include <cstring>

#include "base/error.h"
#include "base/utf8.h"
#include "text/unicode.h"

namespace millrace {
namespace {

constexpr size_t kLongestWholeGrapheme = 5;  // In bytes. A longer one is mapped character by character.
constexpr size_t kLongestReplacement = 64;   // NFKC's longest has 33 bytes.

constexpr uint32_t kIsValue = 1U << 31;
constexpr uint32_t kHasValue = 1U << 8;

uint32_t children_of(uint32_t unit) { return (unit >> 10) << ((unit & 1U << 9) != 0 ? 8 : 0); }

[[noreturn]] void refuse_character_map() {
  fail("tokenizer.json: the precompiled_charsmap is damaged; fetch it again");
}

}  // namespace

CharacterMap::CharacterMap(std::string_view compiled) {
  uint32_t size = 0;
  if (compiled.size() < sizeof(size)) refuse_character_map();
  std::memcpy(&size, compiled.data(), sizeof(size));
  compiled.remove_prefix(sizeof(size));
  if (size == 0 || size % sizeof(uint32_t) != 0 || size > compiled.size()) refuse_character_map();
  units_.resize(size / sizeof(uint32_t));
  std::memcpy(units_.data(), compiled.data(), size);
  replacements_ = compiled.substr(size);
  if (!is_valid_utf8(replacements_)) refuse_character_map();
}

// Of the shortest rule that `text` begins with.
std::optional<std::string_view> CharacterMap::replacement(std::string_view text) const {
  uint32_t node = children_of(units_[0]);
  for (const char character : text) {
    const auto byte = static_cast<uint8_t>(character);
    node ^= byte;
    if (byte == 0 || node >= units_.size() || (units_[node] & (kIsValue | 0xFF)) != byte) break;
    const uint32_t unit = units_[node];
    node ^= children_of(unit);
    if ((unit & kHasValue) == 0) continue;
    if (node >= units_.size() || (units_[node] & ~kIsValue) >= replacements_.size()) refuse_character_map();
    const std::string_view found = replacements_.c_str() + (units_[node] & ~kIsValue);
    if (found.size() > kLongestReplacement || !is_valid_utf8(found)) refuse_character_map();
    return found;
  }
  return std::nullopt;
}

void CharacterMap::apply(std::string_view text, std::string& out) const {
  while (!text.empty()) {
    const bool stands_alone = text.size() == 1 || (((text[0] | text[1]) & 0x80) == 0 && text[0] != '\r');
    const std::string_view grapheme = text.substr(0, stands_alone ? 1 : grapheme_.find(text, 0).end);
    text.remove_prefix(grapheme.size());
    const auto whole = grapheme.size() <= kLongestWholeGrapheme ? replacement(grapheme) : std::nullopt;
    if (whole || grapheme.size() == 1) {
      out += whole.value_or(grapheme);
      continue;
    }
    for (size_t position = 0; position < grapheme.size();) {
      const std::string_view character = grapheme.substr(position, unicode::decode(grapheme, position).size);
      out += replacement(character).value_or(character);
      position += character.size();
    }
  }
}

}  // namespace millrace
