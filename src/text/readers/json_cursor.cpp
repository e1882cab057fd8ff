#include "text/readers/json_cursor.h"

#include <charconv>

#include "base/error.h"
#include "text/unicode.h"

namespace millrace {

char JsonCursor::peek() {
  while (position_ < text_.size() && static_cast<unsigned char>(text_[position_]) <= ' ') ++position_;
  if (position_ == text_.size()) malformed();
  return text_[position_];
}

bool JsonCursor::take(char wanted) {
  if (peek() != wanted) return false;
  ++position_;
  return true;
}

void JsonCursor::expect(char wanted) {
  if (!take(wanted)) malformed();
}

size_t JsonCursor::closing_quote(size_t position) const {
  while (position < text_.size() && text_[position] != '"') position += text_[position] == '\\' ? 2 : 1;
  if (position >= text_.size()) malformed();
  return position;
}

char32_t JsonCursor::hex_escape() {
  const std::string_view digits = text_.substr(position_, 4);
  uint32_t code = 0;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
  if (end - digits.data() != 4) malformed();
  position_ += 4;
  return code;
}

std::string_view JsonCursor::string() {
  expect('"');
  const size_t end = closing_quote(position_);
  std::string_view result = text_.substr(position_, end - position_);
  if (result.find('\\') != std::string_view::npos) {
    unescaped_.clear();
    while (position_ < end) {
      if (const char byte = text_[position_++]; byte != '\\') {
        unescaped_ += byte;
      } else if (const char letter = text_[position_++]; letter != 'u') {
        const size_t index = std::string_view("\"\\/bfnrt").find(letter);
        if (index == std::string_view::npos) malformed();
        unescaped_ += "\"\\/\b\f\n\r\t"[index];
      } else {
        char32_t code = hex_escape();
        if (code >= 0xD800 && code < 0xDC00 && text_.substr(position_, 2) == "\\u") {
          position_ += 2;
          code = 0x10000 + ((code & 0x3FF) << 10 | (hex_escape() & 0x3FF));
        }
        unicode::append(unescaped_, code);
      }
    }
    result = unescaped_;
  }
  position_ = end + 1;
  return result;
}

int64_t JsonCursor::integer() {
  peek();
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text_.data() + position_, text_.data() + text_.size(), value);
  if (error != std::errc()) malformed();
  position_ = end - text_.data();
  return value;
}

void JsonCursor::members(const std::function<void(std::string_view)>& on_member) {
  expect('{');
  if (take('}')) return;
  do {
    const std::string_view key = string();
    expect(':');
    on_member(key);
  } while (take(','));
  expect('}');
}

void JsonCursor::elements(const std::function<void()>& on_element) {
  expect('[');
  if (take(']')) return;
  do {
    on_element();
  } while (take(','));
  expect(']');
}

std::string_view JsonCursor::skip() {
  peek();
  const size_t begin = position_;
  for (size_t depth = 0; position_ < text_.size(); ++position_) {
    const char byte = text_[position_];
    if (byte == '"') {
      position_ = closing_quote(position_ + 1);
    } else if (byte == '[' || byte == '{') {
      ++depth;
    } else if (byte == ']' || byte == '}' || byte == ',') {
      if (depth == 0) return text_.substr(begin, position_ - begin);
      depth -= byte != ',';
    }
  }
  malformed();
}

void JsonCursor::malformed() const { fail("{} is cut short or is not valid JSON; fetch it again", file_); }

}  // namespace millrace
