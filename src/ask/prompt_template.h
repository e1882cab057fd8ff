// A prompt with {column} in it. {{ and }} are braces, and a value is never searched for braces of its own.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace millrace {

class PromptTemplate {
 public:
  PromptTemplate() = default;

  // Throws a usage error, which names `flag`, for a brace without a partner.
  explicit PromptTemplate(std::string source, std::string_view flag = "--prompt");

  const std::string& source() const { return source_; }
  const std::vector<std::string>& names() const { return names_; }  // One for each placeholder, in order.
  bool has(std::string_view name) const;
  bool ends_with_placeholder() const { return !names_.empty() && literals_.back().empty(); }

  // Makes the placeholders of that name fixed text.
  void fix(std::string_view name, std::string_view text);
  void append(std::string_view text) { literals_.back() += text; }

  std::string fill(std::span<const std::string> values) const;  // Takes the first value for each name.

  // A template that fills as this one does now.
  std::string spell() const;

 private:
  std::string source_;
  std::vector<std::string> names_;
  std::vector<std::string> literals_{1};  // Before, between and after the placeholders.
};

}  // namespace millrace
