#include "ask/labels.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/json.h"
#include "base/names.h"

namespace millrace {
namespace {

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
  if (text.find_first_of("\"'") == (text.starts_with('(') ? 1U : 0U)) {
    refuse("starts with a quote, which would become part of a label");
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

std::vector<Label> read_described_labels(std::string_view text) {
  std::vector<Label> labels;
  const Json object = parse_json(text, "--labels, which looks like a JSON object,", ErrorKind::usage);
  for (const auto& [name, description] : object.get_ref<const Json::object_t&>()) {
    if (name.empty() || !(description.is_string() || description.is_null())) {
      fail_usage("--labels is a JSON object, so each key must be a label and each value its description, as a string");
    }
    labels.push_back({name, description.is_null() ? "" : description.get<std::string>()});
  }
  return labels;
}

// "1.0" is 1, as pandas writes a column of whole numbers that has gaps.
std::string_view without_zero_fraction(std::string_view text) {
  const size_t point = text.find('.');
  const bool is_whole = point != text.npos && point > 0 && text.find_first_not_of('0', point + 1) == text.npos &&
                        text.find_first_not_of("0123456789", text.starts_with('-') ? 1 : 0) == point;
  return is_whole ? text.substr(0, point) : text;
}

}  // namespace

std::vector<Label> parse_labels(std::string_view text) {
  text = trim_spaces(text);
  std::vector<Label> labels;
  if (text.starts_with('{')) {
    labels = read_described_labels(text);
  } else {
    for (std::string& name : split_labels(text)) labels.push_back({std::move(name)});
  }
  if (labels.size() < 2) fail_usage("--labels needs two labels or more: A,B,C, or @FILE with one on each line");
  std::set<std::string_view> seen;
  for (const Label& label : labels) {
    if (!seen.insert(label.name).second) fail_usage("--labels holds {} twice", dump_json(label.name));
  }
  return labels;
}

bool has_descriptions(std::span<const Label> labels) {
  return std::ranges::any_of(labels, [](const Label& label) { return !label.description.empty(); });
}

std::string list_labels(std::span<const Label> labels) {
  const auto has_comma = [](const Label& label) { return label.name.find(',') != std::string::npos; };
  const char* separator = has_descriptions(labels) || std::ranges::any_of(labels, has_comma) ? "\n" : ", ";
  std::string list;
  for (const Label& label : labels) {
    (list += list.empty() ? "" : separator) += label.name;
    if (!label.description.empty()) (list += ": ") += label.description;
  }
  return list;
}

std::vector<std::string> label_names(std::span<const Label> labels) {
  std::vector<std::string> names(labels.size());
  std::ranges::transform(labels, names.begin(), &Label::name);
  return names;
}

bool is_same_spelling(std::string_view a, std::string_view b) {
  return fold_case(without_zero_fraction(a)) == fold_case(without_zero_fraction(b));
}

LabelFinder::LabelFinder(std::span<const Label> labels) {
  for (int index = 0; index < std::ssize(labels); ++index) {
    exact_.emplace(labels[index].name, index);
    folded_.emplace(fold_label(without_zero_fraction(labels[index].name)), index);
  }
}

int LabelFinder::find(std::string_view text) const {
  text = trim_spaces(text);
  if (const auto found = exact_.find(text); found != exact_.end()) return found->second;
  const auto found = folded_.find(fold_label(without_zero_fraction(text)));
  return found != folded_.end() ? found->second : -1;
}

}  // namespace millrace
