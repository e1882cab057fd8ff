// A pre-tokenizer's regular expression, compiled to machine code by PCRE2.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace millrace {

class SplitPattern {
 public:
  struct Match {
    size_t begin = 0;
    size_t end = 0;
  };

  explicit SplitPattern(std::string_view pattern);

  // The first match at or after `position` that is not empty; if there is none, an empty one at the text's end.
  // `text` must be valid UTF-8.
  Match find(std::string_view text, size_t position) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  bool is_machine_code_ = false;
};

}  // namespace millrace
