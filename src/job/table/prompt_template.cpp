#include "job/table/prompt_template.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "table/column_names.h"

namespace millrace {
namespace {

std::string list_labels(std::span<const std::string> labels) {
  const bool has_commas = std::ranges::any_of(labels, [](const auto& label) { return label.find(',') != label.npos; });
  std::string list;
  for (const std::string& label : labels) (list += list.empty() ? "" : has_commas ? "\n" : ", ") += label;
  return list;
}

// As opposed to labels that have brackets of their own, as in [A],[B].
bool is_one_list(std::string_view text) {
  if (!text.starts_with('[') || !text.ends_with(']')) return false;
  return text.find(']') == text.size() - 1 || trim_spaces(text.substr(1)).starts_with('"');
}

std::vector<std::string> split_labels(std::string_view text) {
  std::vector<std::string> labels;
  if (is_one_list(text)) {
    for (const Json& label : parse_json(text, "--labels, which looks like a JSON array,", ErrorKind::usage)) {
      if (!label.is_number_integer() && (!label.is_string() || label.get_ref<const std::string&>().empty())) {
        fail_usage("--labels is a JSON array, so each item must be an integer or a string with some text in it");
      }
      labels.push_back(label.is_string() ? label.get<std::string>() : dump_json(label));
    }
    return labels;
  }
  const auto refuse = [](std::string_view what) {
    fail_usage(R"(--labels {}. Give A,B,C, one label a line, or a JSON array such as ["A", "B"])", what);
  };
  if (text.starts_with('{') || text.find_first_of("\"'") == (text.starts_with('(') ? 1U : 0U)) {
    refuse("starts with a brace or a quote, which would become part of a label");
  }
  const char separator = text.find('\n') != std::string_view::npos ? '\n' : ',';
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.size(), text.find(separator, start));
    const std::string_view label = trim_spaces(text.substr(start, end - start));
    if (label.ends_with(',')) refuse("has a line that ends in a comma");
    if (!label.empty()) labels.emplace_back(label);
    start = end + 1;
  }
  return labels;
}

}  // namespace

PromptTemplate::PromptTemplate(std::string_view text, std::span<const std::string> labels) : literals_(1) {
  for (size_t at = 0; at < text.size();) {
    const std::string_view rest = text.substr(at);
    const bool is_doubled = rest.starts_with("{{") || rest.starts_with("}}");
    if (is_doubled || (rest.front() != '{' && rest.front() != '}')) {
      literals_.back() += rest.front();
      at += is_doubled ? 2 : 1;
      continue;
    }
    const size_t close = rest.find_first_of("{}", 1);
    if (rest.front() == '}' || close == std::string_view::npos || rest[close] == '{' || close == 1) {
      fail_usage("the {} at byte {} of --prompt is not part of a {{column}}. Write {{{{ and }}}} for braces.",
                 rest.front(), at + 1);
    }
    const std::string_view name = rest.substr(1, close - 1);
    if (name == "labels" && !labels.empty()) {
      literals_.back() += list_labels(labels);
    } else {
      names_.emplace_back(name);
      literals_.emplace_back();
    }
    at += close + 1;
  }
}

std::string PromptTemplate::fill(std::span<const std::string> values) const {
  std::string text = literals_.front();
  for (size_t i = 0; i < values.size(); ++i) (text += values[i]) += literals_[i + 1];
  return text;
}

std::string with_labels_listed(std::string text, std::span<const std::string> labels) {
  constexpr std::string_view kPlaceholder = "{labels}";
  const std::string list = list_labels(labels);
  for (size_t at = 0; !labels.empty() && (at = text.find(kPlaceholder, at)) != std::string::npos; at += list.size()) {
    text.replace(at, kPlaceholder.size(), list);
  }
  return text;
}

std::vector<std::string> parse_labels(std::string_view text) {
  std::vector<std::string> labels = split_labels(trim_spaces(text));
  if (labels.size() < 2) fail_usage("--labels needs two labels or more: A,B,C, or @FILE with one on each line");
  std::set<std::string_view> seen;
  for (const std::string& label : labels) {
    if (!seen.insert(label).second) fail_usage("--labels holds {} twice", dump_json(label));
  }
  return labels;
}

}  // namespace millrace
