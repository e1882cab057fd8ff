// The labels of a question: reading them as users type them, listing them for a model, and finding them in data.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace millrace {

struct Label {
  std::string name;
  std::string description;
};

// One label a line, one line with commas between them, a JSON array, or a JSON object of labels and descriptions.
// Throws a usage error.
std::vector<Label> parse_labels(std::string_view text);

bool has_descriptions(std::span<const Label> labels);
std::string list_labels(std::span<const Label> labels);  // What {labels} stands for.
std::vector<std::string> label_names(std::span<const Label> labels);

// But for letter case, and for a whole number's ".0".
bool is_same_spelling(std::string_view a, std::string_view b);

// Finds the label that a cell means. Unless one is spelled just so, case, spaces, _ and a - between words do not count.
class LabelFinder {
 public:
  explicit LabelFinder(std::span<const Label> labels);

  int find(std::string_view text) const;  // -1 if it is none of them.

 private:
  std::map<std::string, int, std::less<>> exact_;
  std::map<std::u32string, int> folded_;
};

}  // namespace millrace
