// What a tokenizer does to a text before it looks for words in it.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace millrace {

class Normalizer {
 public:
  using Step = std::function<void(std::string_view text, std::string& out)>;  // Appends. Both are valid UTF-8.

  void add(Step step);
  size_t steps() const { return steps_.size(); }

  // Returns `text` itself or a view of `buffer`.
  std::string_view apply(std::string_view text, std::string& buffer) const;

 private:
  std::vector<Step> steps_;
};

struct BertRules {
  bool cleans = true;  // Drops control characters, and makes all white space a space.
  bool spaces_ideographs = true;
  bool strips_accents = true;
  bool lowers = true;
};

void add_bert_steps(const BertRules& rules, Normalizer& normalizer);

// Steps.
void lower_case(std::string_view text, std::string& out);
void drop_marks(std::string_view text, std::string& out);
Normalizer::Step trimming(bool left, bool right);
Normalizer::Step replacing(std::string_view pattern, std::string content);

}  // namespace millrace
