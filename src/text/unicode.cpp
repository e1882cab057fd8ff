#include "text/unicode.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

namespace millrace::unicode {
namespace {

// A code point and what a table says about it; unused places are 0.
struct CodeRow {
  char32_t code = 0;
  char32_t first = 0;
  char32_t second = 0;
  char32_t third = 0;
};

struct TextRow {
  char32_t code = 0;
  const char* text = nullptr;
};

#include "unicode_tables.inc"

// Hangul syllables are composed by arithmetic, from a leading consonant, a vowel and an optional tail.
constexpr char32_t kSyllables = 0xAC00, kLeads = 0x1100, kVowels = 0x1161, kTails = 0x11A7;
constexpr char32_t kLeadCount = 19, kVowelCount = 21, kTailCount = 28;

constexpr char32_t kFirstCombining = 0x300;

struct Character {
  char32_t code = 0;
  char32_t combining_class = 0;
};

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

const CodeRow* find_row(std::span<const CodeRow> table, char32_t code) {
  const auto row = std::ranges::lower_bound(table, code, {}, &CodeRow::code);
  return row != table.end() && row->code == code ? &*row : nullptr;
}

void append_mapped(std::string& text, std::span<const CodeRow> table, char32_t code) {
  const CodeRow* row = find_row(table, code);
  if (row == nullptr) return append(text, code);
  for (const char32_t part : {row->first, row->second, row->third}) {
    if (part != 0) append(text, part);
  }
}

void decompose(char32_t code, std::vector<Character>& out) {
  if (const CodeRow* parts = code < 0x80 ? nullptr : find_row(kDecompositions, code)) {
    decompose(parts->first, out);
    if (parts->second != 0) decompose(parts->second, out);
    return;
  }
  const CodeRow* row = code < kFirstCombining ? nullptr : find_row(kCombiningClasses, code);
  out.push_back({code, row == nullptr ? 0 : row->first});
}

// The one character for the pair, or 0.
char32_t compose(char32_t first, char32_t second) {
  if (second < kFirstCombining) return 0;
  if (first - kLeads < kLeadCount && second - kVowels < kVowelCount) {
    return kSyllables + ((first - kLeads) * kVowelCount + (second - kVowels)) * kTailCount;
  }
  if (first - kSyllables < kLeadCount * kVowelCount * kTailCount && (first - kSyllables) % kTailCount == 0 &&
      second > kTails && second < kTails + kTailCount) {
    return first + (second - kTails);
  }
  const auto key = [](const CodeRow& row) { return std::pair(row.code, row.first); };
  const CodeRow* row = std::ranges::lower_bound(kCompositions, std::pair(first, second), {}, key);
  return row != std::end(kCompositions) && key(*row) == std::pair(first, second) ? row->second : 0;
}

void order_marks(std::vector<Character>& characters) {
  for (auto run = characters.begin(); run != characters.end();) {
    const auto end = std::find_if(run, characters.end(), [](const Character& c) { return c.combining_class == 0; });
    if (end - run > 1) {
      std::stable_sort(run, end, [](Character a, Character b) { return a.combining_class < b.combining_class; });
    }
    run = end == run ? end + 1 : end;
  }
}

void compose_all(std::vector<Character>& characters) {
  size_t kept = 0;
  Character* starter = nullptr;
  for (const Character character : characters) {
    if (starter != nullptr) {
      const Character& last = characters[kept - 1];
      const bool blocked = &last != starter && last.combining_class >= character.combining_class;
      if (const char32_t composed = blocked ? 0 : compose(starter->code, character.code)) {
        starter->code = composed;
        continue;
      }
    }
    if (character.combining_class == 0) starter = &characters[kept];
    characters[kept++] = character;
  }
  characters.resize(kept);
}

void split_syllables(std::vector<Character>& characters) {
  for (const Character character : std::exchange(characters, {})) {
    const char32_t index = character.code - kSyllables;
    if (index >= kLeadCount * kVowelCount * kTailCount) {
      characters.push_back(character);
      continue;
    }
    characters.push_back({kLeads + index / (kVowelCount * kTailCount)});
    characters.push_back({kVowels + index / kTailCount % kVowelCount});
    if (index % kTailCount != 0) characters.push_back({kTails + index % kTailCount});
  }
}

// Only the runs of characters whose lead byte is `first_lead` or more, each with the character before it, need work.
// They are decomposed, put in order, and given to `finish`.
void normalize_runs(std::string_view text, uint8_t first_lead, std::string& out,
                    void (*finish)(std::vector<Character>&)) {
  const auto is_plain = [=](char byte) { return static_cast<uint8_t>(byte) < first_lead; };
  std::vector<Character> characters;
  size_t done = 0;
  while (true) {
    const size_t run = std::find_if_not(text.begin() + done, text.end(), is_plain) - text.begin();
    if (run == text.size()) break;
    size_t position = run == done ? run : previous(text, run);
    out += text.substr(done, position - done);
    characters.clear();
    while (position < text.size() && (position < run || !is_plain(text[position]))) {
      const Decoded character = decode(text, position);
      decompose(character.code, characters);
      position += character.size;
    }
    order_marks(characters);
    finish(characters);
    for (const Character character : characters) append(out, character.code);
    done = position;
  }
  out += text.substr(done);
}

}  // namespace

Decoded decode(std::string_view text, size_t position) {
  const auto lead = static_cast<unsigned char>(text[position]);
  if (lead < 0x80) return {lead};
  if (lead < 0xC2 || lead > 0xF4) return {0, 1, Decoded::invalid};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and what lies past U+10FFFF.
  unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i, low = 0x80, high = 0xBF) {
    if (position + i == text.size()) return {0, i, Decoded::cut_short};
    const auto byte = static_cast<unsigned char>(text[position + i]);
    if (byte < low || byte > high) return {0, i, Decoded::invalid};
    code = code << 6 | (byte & 0x3F);
  }
  return {code, size};
}

void append(std::string& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  const int tail = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text.push_back(static_cast<char>(0xFF80 >> tail | code >> 6 * tail));
  for (int i = tail - 1; i >= 0; --i) text.push_back(static_cast<char>(0x80 | (code >> 6 * i & 0x3F)));
}

size_t count_characters(std::string_view text) { return text.size() - std::ranges::count_if(text, is_continuation); }

size_t previous(std::string_view text, size_t position) {
  --position;
  while (position > 0 && is_continuation(text[position])) --position;
  return position;
}

bool is_white_space(char32_t code) {
  return (code >= 0x09 && code <= 0x0D) || code == 0x20 || code == 0x85 || code == 0xA0 || code == 0x1680 ||
         (code >= 0x2000 && code <= 0x200A) || code == 0x2028 || code == 0x2029 || code == 0x202F || code == 0x205F ||
         code == 0x3000;
}

size_t skip_white_space(std::string_view text, size_t position) {
  while (position < text.size()) {
    const Decoded character = decode(text, position);
    if (!is_white_space(character.code)) break;
    position += character.size;
  }
  return position;
}

size_t skip_white_space_back(std::string_view text, size_t position, size_t limit) {
  while (position > limit && is_white_space(decode(text, previous(text, position)).code))
    position = previous(text, position);
  return position;
}

Category category(char32_t code) {
  if (code == ' ' || (code | 0x20) - 'a' < 26) return Category::other;
  return static_cast<Category>(std::prev(std::ranges::upper_bound(kCategoryRuns, code, {}, &CodeRow::code))->first);
}

void append_upper(std::string& text, char32_t code) { append_mapped(text, kUpperCase, code); }
void append_lower(std::string& text, char32_t code) {
  if (code >= 0x80) return append_mapped(text, kLowerCase, code);
  text += static_cast<char>(code - 'A' < 26 ? code | 0x20 : code);
}

void append_nfc(std::string_view text, std::string& out) {
  // Characters below U+0300 are normal and combine with nothing before them.
  normalize_runs(text, 0xCC, out, compose_all);
}

void append_nfd(std::string_view text, std::string& out) { normalize_runs(text, 0x80, out, split_syllables); }

void append_compatible(std::string_view text, std::string& out) {
  for (size_t position = 0; position < text.size();) {
    const Decoded character = decode(text, position);
    const TextRow* row = std::ranges::lower_bound(kCompatible, character.code, {}, &TextRow::code);
    const bool is_listed = row != std::end(kCompatible) && row->code == character.code;
    out += is_listed ? std::string_view(row->text) : text.substr(position, character.size);
    position += character.size;
  }
}

}  // namespace millrace::unicode
