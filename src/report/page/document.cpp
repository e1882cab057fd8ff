#include "report/page/document.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace millrace::report {

void Table::drop_empty_columns() {
  for (auto column = std::ssize(columns) - 1; column >= 0; --column) {
    if (std::ranges::any_of(rows, [column](const auto& row) { return !row[column].empty(); })) continue;
    columns.erase(columns.begin() + column);
    for (std::vector<std::string>& row : rows) row.erase(row.begin() + column);
  }
}

bool Table::is_numeric(size_t column) const {
  return std::ranges::all_of(rows, [column](const auto& row) {
    return row[column].find_first_not_of("0123456789.,~%+-e") == std::string::npos;
  });
}

void Section::add(Table table) {
  table.drop_empty_columns();
  if (!table.columns.empty()) blocks.emplace_back(std::move(table));
}

void Section::add(std::vector<Chart> charts) {
  std::erase_if(charts, [](const Chart& chart) {
    const Plot* plot = std::get_if<Plot>(&chart.data);
    return plot != nullptr ? plot->series.empty() : std::get<std::vector<BarGroup>>(chart.data).empty();
  });
  if (!charts.empty()) blocks.emplace_back(std::move(charts));
}

void Section::say(std::string text) {
  if (!text.empty()) blocks.emplace_back(Paragraph{std::move(text)});
}

void Section::warn(std::string text) {
  if (!text.empty()) blocks.emplace_back(Paragraph{std::move(text), true});
}

std::vector<NamedChart> charts_of(const Section& section) {
  std::vector<NamedChart> named;
  for (const Block& block : section.blocks) {
    const auto* charts = std::get_if<std::vector<Chart>>(&block);
    if (charts == nullptr) continue;
    for (const Chart& chart : *charts)
      named.push_back({fmt::format("{}-{}.svg", section.id, named.size() + 1), &chart});
  }
  return named;
}

}  // namespace millrace::report
