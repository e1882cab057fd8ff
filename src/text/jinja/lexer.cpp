#include "text/jinja/lexer.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <utility>

#include "base/error.h"
#include "text/unicode.h"

namespace millrace::jinja {
namespace {

constexpr std::string_view kBlanks = " \t\n\v\f";
constexpr size_t kNowhere = std::string_view::npos;

// Every line break becomes \n, and the last is dropped.
std::string normalize_lines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Lexeme> run() {
    while (position_ < source_.size()) {
      size_t tag = position_;
      while ((tag = source_.find('{', tag)) != kNowhere && !is_one_of(tag + 1, "{%#")) ++tag;
      lex_data(std::min(tag, source_.size()));
      if (tag != kNowhere) lex_tag();
    }
    add(Lexeme::end, "");
    return std::move(lexemes_);
  }

 private:
  bool is_one_of(size_t position, std::string_view set) const {
    return position < source_.size() && set.find(source_[position]) != kNowhere;
  }
  bool is_digit(size_t position) const { return is_one_of(position, "0123456789"); }
  bool is_letter(size_t position) const {
    return position < source_.size() &&
           (std::isalpha(static_cast<unsigned char>(source_[position])) != 0 || source_[position] == '_');
  }
  size_t past_blanks(size_t position) const {
    return std::min(source_.find_first_not_of(kBlanks, position), source_.size());
  }

  int line() {
    line_ += static_cast<int>(std::count(source_.begin() + counted_, source_.begin() + position_, '\n'));
    counted_ = position_;
    return line_;
  }

  void add(Lexeme::Kind kind, std::string_view text) { lexemes_.push_back({kind, std::string(text), line()}); }

  void take(Lexeme::Kind kind, size_t end) {
    add(kind, source_.substr(position_, end - position_));
    position_ = end;
  }

  // The text up to `tag`, less what that tag trims.
  void lex_data(size_t tag) {
    std::string_view text = source_.substr(position_, tag - position_);
    if (is_one_of(tag + 2, "-")) {
      text = text.substr(0, text.find_last_not_of(kBlanks) + 1);
    } else if (is_one_of(tag + 1, "%#") && !is_one_of(tag + 2, "+")) {
      const size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || position_ == 0 || source_[position_ - 1] == '\n';
      if (starts_line && text.find_first_not_of(kBlanks, line_start) == kNowhere) text = text.substr(0, line_start);
    }
    if (!text.empty()) add(Lexeme::data, text);
    position_ = tag;
  }

  // If `closer`, with or without a sign, stands at `at`: moves past it and what it trims.
  bool close(size_t at, std::string_view closer) {
    const char sign = is_one_of(at, "-+") ? source_[at++] : '\0';
    if (source_.substr(at, 2) != closer) return false;
    position_ = at + 2;
    if (sign == '-') position_ = past_blanks(position_);
    if (sign == '\0' && closer != "}}" && is_one_of(position_, "\n")) ++position_;
    return true;
  }

  // Where the closer of the tag at `tag` would stand, if the tag holds just `word`.
  size_t past_word(size_t tag, std::string_view word) const {
    const size_t start = past_blanks(tag + (is_one_of(tag + 2, "-+") ? 3 : 2));
    const bool matches = source_.substr(start).starts_with(word) && !is_letter(start + word.size());
    return matches ? past_blanks(start + word.size()) : kNowhere;
  }

  void lex_tag() {
    const char kind = source_[position_ + 1];
    if (kind == '#') {
      const size_t end = source_.find("#}", position_ + 2);
      if (end == kNowhere) fail("line {}: a comment is never closed", line());
      close(end > position_ + 2 && is_one_of(end - 1, "-+") ? end - 1 : end, "#}");
      return;
    }
    if (const size_t end = past_word(position_, "raw"); kind == '%' && end != kNowhere && close(end, "%}")) {
      if (source_[end] != '-') position_ = source_.find('}', end) + 1;  // This tag keeps the line break after it.
      return lex_raw();
    }
    take(Lexeme::symbol, position_ + 2);
    if (is_one_of(position_, "-+")) ++position_;
    lex_code(kind == '{' ? "}}" : "%}");
  }

  void lex_raw() {
    size_t tag = position_;
    while ((tag = source_.find("{%", tag)) != kNowhere && past_word(tag, "endraw") == kNowhere) ++tag;
    if (tag != kNowhere) lex_data(tag);
    if (tag == kNowhere || !close(past_word(tag, "endraw"), "%}")) fail("line {}: raw is never closed", line());
  }

  void lex_code(std::string_view closer) {
    int brackets = 0;
    while (true) {
      position_ = past_blanks(position_);
      if (position_ == source_.size()) fail("line {}: a tag is never closed", line());
      if (brackets == 0 && close(position_, closer)) return add(Lexeme::symbol, closer);
      size_t end = position_ + 1;
      if (is_one_of(position_, "'\"")) {
        lex_string();
      } else if (is_digit(position_)) {
        take(Lexeme::number, end_of_number());
      } else if (is_letter(position_)) {
        while (is_letter(end) || is_digit(end)) ++end;
        take(Lexeme::name, end);
      } else if (const char32_t code = unicode::decode(source_, position_).code; code > 0x7F) {
        fail("line {}: the character U+{:04X} stands in a tag, outside of a string", line(),
             static_cast<uint32_t>(code));
      } else {
        brackets += static_cast<int>(is_one_of(position_, "([{")) - static_cast<int>(is_one_of(position_, ")]}"));
        if (brackets < 0) fail("line {}: unexpected {}", line(), source_[position_]);
        if (is_one_of(position_, "=!<>") && is_one_of(end, "=")) ++end;
        if (is_one_of(position_, "*/") && is_one_of(end, source_.substr(position_, 1))) ++end;
        take(Lexeme::symbol, end);
      }
    }
  }

  size_t end_of_number() const {
    const auto past_digits = [&](size_t end) {
      while (is_digit(end) || (is_one_of(end, "_") && is_digit(end + 1))) ++end;
      return end;
    };
    size_t end = past_digits(position_);
    if (source_[position_ - 1] == '.') return end;  // An index, as in messages.0.role.
    if (is_one_of(end, ".") && is_digit(end + 1)) end = past_digits(end + 1);
    const size_t exponent = end + (is_one_of(end + 1, "+-") ? 2 : 1);
    return is_one_of(end, "eE") && is_digit(exponent) ? past_digits(exponent) : end;
  }

  void lex_string() {
    const char quote = source_[position_++];
    std::string text;
    while (position_ + 1 < source_.size() && source_[position_] != quote) {
      const char byte = source_[position_++];
      if (byte == '\\') {
        lex_escape(text);
      } else {
        text += byte;
      }
    }
    if (position_ + 1 >= source_.size()) fail("line {}: a string is never closed", line());
    ++position_;
    add(Lexeme::string, text);
  }

  void lex_escape(std::string& text) {
    const char letter = source_[position_++];
    if (const size_t index = std::string_view("\\'\"abfnrtv").find(letter); index != kNowhere) {
      text += "\\'\"\a\b\f\n\r\t\v"[index];
    } else if (const bool octal = letter >= '0' && letter <= '7'; octal || is_one_of(position_ - 1, "xuU")) {
      position_ -= static_cast<size_t>(octal);
      const size_t count = octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
      const std::string_view digits = source_.substr(position_, count);
      uint32_t code = 0;
      const size_t used =
          std::from_chars(digits.data(), digits.data() + digits.size(), code, octal ? 8 : 16).ptr - digits.data();
      if ((!octal && used != count) || code > 0x10FFFF) fail("line {}: a string has a malformed escape", line());
      position_ += used;
      unicode::append(text, code);
    } else if (letter != '\n') {
      text += {'\\', letter};
    }
  }

  std::string_view source_;
  size_t position_ = 0;
  size_t counted_ = 0;  // Line breaks before this position are in `line_`.
  int line_ = 1;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) { return Lexer(normalize_lines(source)).run(); }

}  // namespace millrace::jinja
