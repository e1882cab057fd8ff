// Reads JSON in place. A vocabulary and its merges hold up to a million strings, and building a document from them
// would take longer than the rest of a start.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace millrace {

class JsonCursor {
 public:
  JsonCursor(std::string_view text, std::string_view file) : text_(text), file_(file) {}

  std::string_view file() const { return file_; }
  char peek();
  void expect(char wanted);

  // Valid until the next call.
  std::string_view string();
  int64_t integer();

  // The callbacks read one value each.
  void members(const std::function<void(std::string_view key)>& on_member);
  void elements(const std::function<void()>& on_element);

  // Passes over a value, without checking it, and returns its text.
  std::string_view skip();

 private:
  bool take(char wanted);
  size_t closing_quote(size_t position) const;
  char32_t hex_escape();
  [[noreturn]] void malformed() const;

  std::string_view text_;
  std::string_view file_;
  size_t position_ = 0;
  std::string unescaped_;
};

}  // namespace millrace
