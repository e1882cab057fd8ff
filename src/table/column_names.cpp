#include "table/column_names.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "base/names.h"

namespace millrace {
namespace {

std::string list_columns(std::span<const std::string> columns) {
  constexpr size_t kShown = 60;
  std::string list;
  for (const std::string& column : columns.first(std::min(kShown, columns.size()))) {
    list += (list.empty() ? "" : ", ") + dump_json(column.substr(0, 80));
  }
  return columns.size() > kShown ? fmt::format("{} and {} more", list, columns.size() - kShown) : list;
}

}  // namespace

std::vector<size_t> matching_columns(std::span<const std::string> columns, std::string_view name) {
  const std::u32string folded = fold_name(name);
  std::vector<size_t> exact;
  std::vector<size_t> loose;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i] == name) exact.push_back(i);
    if (!folded.empty() && fold_name(columns[i]) == folded) loose.push_back(i);
  }
  return exact.empty() ? loose : exact;
}

size_t find_column(std::span<const std::string> columns, std::string_view name, std::string_view user) {
  const std::vector<size_t> found = matching_columns(columns, name);
  if (found.empty()) {
    fail("{} names a column that the input does not have. Its columns are: {}", user,
         columns.empty() ? "none, as no row is a valid JSON object" : list_columns(columns));
  }
  if (found.size() > 1) {
    fail("{} could mean column {} or column {} of the input; rename one. Its columns are: {}", user, found[0] + 1,
         found[1] + 1, list_columns(columns));
  }
  return found.front();
}

}  // namespace millrace
