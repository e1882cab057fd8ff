#include "table/readers/header.h"

#include <algorithm>

#include "base/names.h"
#include "table/value_path.h"

namespace millrace {
namespace {

constexpr size_t kMaxTitleRecords = 20;

size_t filled_cells(const SampledRecord& record) {
  return std::ranges::count_if(record.cells, [](const std::string& cell) { return !trim_spaces(cell).empty(); });
}

// A title is narrower than the header, or set off by a blank line. Anything else above it would be a lost row.
bool has_only_titles_above(std::span<const SampledRecord> records, size_t index) {
  const SampledRecord& header = records[index];
  const auto is_title = [&](const SampledRecord& record) {
    return filled_cells(record) < filled_cells(header) || record.cells.size() < header.cells.size() ||
           record.cells.front().starts_with('#') || (filled_cells(record) == 1 && header.cells.size() == 1);
  };
  return header.follows_blank || std::ranges::all_of(records.first(index), is_title);
}

HeaderMerit judge_header(std::span<const SampledRecord> records, size_t index, std::span<const std::string> wanted) {
  const std::vector<std::string>& cells = records[index].cells;
  const auto below = records.subspan(index + 1);
  const size_t alike = std::ranges::count_if(below, [&](const auto& row) { return row.cells.size() == cells.size(); });
  const auto is_there = [&](const std::string& name) { return names_a_value(cells, name); };
  return {.has_wanted = !wanted.empty() && std::ranges::all_of(wanted, is_there),
          .fits_rows = filled_cells(records[index]) > 1 && (2 * alike > below.size() || (index == 0 && below.empty())),
          .nearness = -static_cast<int>(index),
          .width = cells.size()};
}

}  // namespace

HeaderMerit find_header(std::span<const SampledRecord> records, std::span<const std::string> wanted) {
  HeaderMerit best = judge_header(records, 0, wanted);
  for (size_t index = 1; index < std::min(records.size(), kMaxTitleRecords + 1); ++index) {
    if (has_only_titles_above(records, index)) best = std::max(best, judge_header(records, index, wanted));
  }
  return best;
}

std::vector<std::string> numbered_columns(size_t count) {
  std::vector<std::string> names(count);
  for (size_t i = 0; i < count; ++i) names[i] = std::to_string(i + 1);
  return names;
}

}  // namespace millrace
