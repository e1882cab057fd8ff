// A schema's regular expression as validators run it. It takes what no automaton can, such as back references.
#pragma once

#include <memory>
#include <string_view>

namespace millrace::grammar {

class SearchPattern {
 public:
  explicit SearchPattern(std::string_view expression);  // Throws Error.

  // Whether it matches anywhere in `text`, which is UTF-8. Throws Error if that takes too long to find out.
  bool is_found_in(std::string_view text) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace millrace::grammar
