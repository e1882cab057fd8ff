// A prompt with {column} in it. {{ and }} are braces, and a value is never searched for braces of its own.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace millrace {

class PromptTemplate {
 public:
  // With `labels`, {labels} stands for a list of them. Throws a usage error for a brace without a partner.
  PromptTemplate(std::string_view text, std::span<const std::string> labels);

  const std::vector<std::string>& names() const { return names_; }  // One for each placeholder, in order.
  std::string fill(std::span<const std::string> values) const;      // One for each name.

 private:
  std::vector<std::string> names_;
  std::vector<std::string> literals_;  // Before, between and after the placeholders.
};

// For a system prompt, in which nothing but {labels} is replaced.
std::string with_labels_listed(std::string text, std::span<const std::string> labels);

// One label a line, or a JSON array of them, or one line with commas between them. Spaces around a label are dropped.
std::vector<std::string> parse_labels(std::string_view text);

}  // namespace millrace
