// Changes text by its words, numbers, strings and brackets. Random bytes would mostly make JSON or a template
// malformed, and so never reach the code behind the parser.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "fuzz/target.h"

namespace millrace::fuzz {

class Mutator {
 public:
  // What it puts in comes from the input itself, from `donors`, from `words` and from a list of awkward values.
  Mutator(std::vector<std::string> donors, std::vector<std::string> words);

  std::string mutate(std::string text, Dice& dice) const;

 private:
  void change(std::string& text, Dice& dice) const;

  std::vector<std::string> donors_;
  std::vector<std::string> words_;
};

// The contents of the short string literals in some source text.
std::vector<std::string> quoted_words(std::string_view source);

}  // namespace millrace::fuzz
