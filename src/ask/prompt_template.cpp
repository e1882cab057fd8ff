#include "ask/prompt_template.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace millrace {

PromptTemplate::PromptTemplate(std::string source, std::string_view flag) : source_(std::move(source)) {
  for (size_t at = 0; at < source_.size();) {
    const std::string_view rest = std::string_view(source_).substr(at);
    const bool is_doubled = rest.starts_with("{{") || rest.starts_with("}}");
    if (is_doubled || (rest.front() != '{' && rest.front() != '}')) {
      literals_.back() += rest.front();
      at += is_doubled ? 2 : 1;
      continue;
    }
    const size_t close = rest.find_first_of("{}", 1);
    if (rest.front() == '}' || close == std::string_view::npos || rest[close] == '{' || close == 1) {
      fail_usage("the {} at byte {} of {} is not part of a {{column}}. Write {{{{ and }}}} for braces.", rest.front(),
                 at + 1, flag);
    }
    names_.emplace_back(rest.substr(1, close - 1));
    literals_.emplace_back();
    at += close + 1;
  }
}

bool PromptTemplate::has(std::string_view name) const { return std::ranges::count(names_, name) > 0; }

void PromptTemplate::fix(std::string_view name, std::string_view text) {
  for (auto i = std::ssize(names_) - 1; i >= 0; --i) {
    if (names_[i] != name) continue;
    (literals_[i] += text) += literals_[i + 1];
    literals_.erase(literals_.begin() + i + 1);
    names_.erase(names_.begin() + i);
  }
}

std::string PromptTemplate::fill(std::span<const std::string> values) const {
  std::string text = literals_.front();
  for (size_t i = 0; i < names_.size(); ++i) (text += values[i]) += literals_[i + 1];
  return text;
}

std::string PromptTemplate::spell() const {
  std::string text;
  for (size_t i = 0; i < literals_.size(); ++i) {
    for (const char letter : literals_[i]) text.append(letter == '{' || letter == '}' ? 2 : 1, letter);
    if (i < names_.size()) ((text += '{') += names_[i]) += '}';
  }
  return text;
}

}  // namespace millrace
