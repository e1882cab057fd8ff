#include "fuzz/mutator.h"

#include <algorithm>
#include <cctype>
#include <utility>

namespace millrace::fuzz {
namespace {

// clang-format off
constexpr std::string_view kAwkwardNumbers[] = {
    "0", "1", "-1", "2", "3", "4", "7", "8", "16", "31", "32", "33", "64", "127", "128", "255", "256", "1024", "65535",
    "65536", "16777216", "2147483647", "2147483648", "-2147483648", "4294967295", "4294967296", "4294967297",
    "9007199254740993", "9223372036854775807", "-9223372036854775808", "18446744073709551615", "0.5", "-0.0", "0.1",
    "1.0", "1e-7", "2e-38", "5e-324", "1e22", "3e38", "1e308", "-1e308"};
constexpr std::string_view kAwkwardValues[] = {
    "null", "true", "false", "[]", "{}", "[[]]", "[null]", "[0]", "0", "-1", "1.5", R"("")", R"("a")", R"([""])",
    R"({"":{}})", R"("\u0000")", R"("\ud83d\ude00")", R"("\"\\\n")", "\"\xFF\"", "\"\xC3\xA9\xE2\x96\x81 \""};
// clang-format on

struct Span {
  enum Kind { number, word, string, group, item } kind;  // An item lies between commas or brackets, or is a line.
  size_t begin;
  size_t size;
};

bool is_word_byte(char byte) { return std::isalnum(static_cast<unsigned char>(byte)) != 0 || byte == '_'; }
bool is_digit_byte(char byte) { return byte >= '0' && byte <= '9'; }

// Past the quote that closes the one at `open` within its line, or else just past `open`.
size_t end_of_quoted(std::string_view text, size_t open) {
  for (size_t at = open + 1; at < text.size() && text[at] != '\n'; at += text[at] == '\\' ? 2 : 1) {
    if (text[at] == text[open]) return at + 1;
  }
  return open + 1;
}

std::vector<Span> find_spans(std::string_view text) {
  struct Open {
    size_t group;
    size_t item;
  };
  std::vector<Span> spans = {{Span::item, 0, text.size()}};
  std::vector<Open> open = {{0, 0}};
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    const char byte = text[at];
    end = at + 1;
    if (byte == '"' || byte == '\'') {
      end = end_of_quoted(text, at);
      if (end > at + 1) spans.push_back({Span::string, at, end - at});
    } else if (is_word_byte(byte)) {
      const bool is_number = is_digit_byte(byte);
      while (end < text.size() && (is_word_byte(text[end]) || (is_number && text[end] == '.'))) ++end;
      spans.push_back({is_number ? Span::number : Span::word, at, end - at});
    } else if (byte == '[' || byte == '{' || byte == '(') {
      open.push_back({at, end});
    } else if (byte == ',' || (byte == '\n' && open.size() == 1)) {
      spans.push_back({Span::item, open.back().item, end - open.back().item});
      open.back().item = end;
    } else if ((byte == ']' || byte == '}' || byte == ')') && open.size() > 1) {
      spans.push_back({Span::group, open.back().group, end - open.back().group});
      open.pop_back();
    }
  }
  return spans;
}

// Empty if there is none.
std::string_view pick_of_kind(std::string_view text, Span::Kind kind, Dice& dice) {
  std::vector<Span> spans = find_spans(text);
  std::erase_if(spans, [&](const Span& span) { return span.kind != kind; });
  if (spans.empty()) return {};
  const Span& span = dice.pick(spans);
  return text.substr(span.begin, span.size);
}

// `group` within itself, in place of one of its parts, several levels deep.
std::string nested(std::string_view group, Dice& dice) {
  const Span hole = dice.pick(find_spans(group));
  std::string text(group);
  for (size_t levels = 1 + dice.below(size_t{1} << dice.below(8)); levels > 0; --levels) {
    text.insert(0, group.substr(0, hole.begin)).append(group.substr(hole.begin + hole.size));
  }
  return text;
}

}  // namespace

Mutator::Mutator(std::vector<std::string> donors, std::vector<std::string> words)
    : donors_(std::move(donors)), words_(std::move(words)) {
  for (const std::string& donor : donors_) std::ranges::move(quoted_words(donor), std::back_inserter(words_));
  words_.emplace_back("a");
  std::ranges::sort(words_);
  words_.erase(std::unique(words_.begin(), words_.end()), words_.end());
}

std::string Mutator::mutate(std::string text, Dice& dice) const {
  do {
    change(text, dice);
  } while (dice.below(3) == 0);
  return text;
}

void Mutator::change(std::string& text, Dice& dice) const {
  const auto [kind, begin, size] = dice.pick(find_spans(text));
  const std::string old = text.substr(begin, size);
  const auto borrowed = [&](Span::Kind wanted) {
    return std::string(pick_of_kind(dice.below(3) == 0 ? text : dice.pick(donors_), wanted, dice));
  };
  std::string fresh = old;
  const size_t way = dice.below(12);
  if (way == 0) {
    const size_t at = dice.below(size + 1);
    fresh.replace(at, dice.below(2), 1, static_cast<char>(dice.below(256)));
  } else if (way == 1) {
    fresh.insert(dice.below(size + 1), dice.pick(words_));
  } else if (way < 5) {
    fresh = borrowed(kind);
  } else if (kind == Span::item) {
    fresh = way < 8 ? "" : way < 11 ? borrowed(kind) + old : old + old;
  } else if (way < 7) {
    fresh = dice.pick(kAwkwardValues);
  } else if (kind == Span::number) {
    fresh = dice.pick(kAwkwardNumbers);
  } else if (kind == Span::word) {
    fresh = dice.pick(words_);
  } else if (kind == Span::string) {
    fresh = old.front() + dice.pick(words_) + old.front();
  } else {
    fresh = way < 9 && size < 200 ? nested(old, dice) : way < 11 ? borrowed(kind) + old : "";
  }
  text.replace(begin, size, fresh);
}

std::vector<std::string> quoted_words(std::string_view source) {
  constexpr size_t kLongestWord = 48;
  std::vector<std::string> words;
  for (const Span& span : find_spans(source)) {
    if (span.kind != Span::string || span.size > kLongestWord) continue;
    const std::string_view word = source.substr(span.begin + 1, span.size - 2);
    if (std::ranges::count(word, ' ') < 2 && !word.ends_with(".h")) words.emplace_back(word);
  }
  return words;
}

}  // namespace millrace::fuzz
