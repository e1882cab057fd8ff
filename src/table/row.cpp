#include "table/row.h"

#include <algorithm>

#include "io/text_file.h"

namespace millrace {

const Cell* TableRow::find(size_t column) const {
  if (column < cells.size() && cells[column].column == column) return &cells[column];
  const auto found = std::ranges::find(cells, column, &Cell::column);
  return found != cells.end() ? &*found : nullptr;
}

std::string clean_text(const Cell& cell) {
  return cell.is_raw ? with_lf_line_ends(std::string_view(cell.text).substr(cell.is_padded ? 1 : 0)) : cell.text;
}

}  // namespace millrace
