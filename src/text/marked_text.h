// Text that remembers which of its bytes came from a user, so that the tokenizer can keep those as text.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace millrace {

class MarkedText {
 public:
  struct Range {
    size_t begin = 0;
    size_t end = 0;
  };

  MarkedText() = default;
  MarkedText(std::string text, bool from_user);

  const std::string& text() const { return text_; }
  size_t size() const { return text_.size(); }
  const std::vector<Range>& user_ranges() const { return user_; }  // Ascending, neither empty nor touching.
  bool has_user_bytes(size_t begin, size_t end) const;

  void append(std::string_view text, bool from_user = false);
  void append(const MarkedText& other) { append(other, 0, other.size()); }
  void append(const MarkedText& other, size_t begin, size_t end);
  MarkedText slice(size_t begin, size_t end) const;

 private:
  void mark(size_t begin, size_t end);

  std::string text_;
  std::vector<Range> user_;
};

}  // namespace millrace
