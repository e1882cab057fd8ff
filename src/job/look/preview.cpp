#include "job/look/preview.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/json_text.h"
#include "base/utf8.h"

namespace millrace {
namespace {

constexpr size_t kPreviewGap = 2;
constexpr size_t kNarrowestColumn = 10;
constexpr size_t kMostCellLines = 8;

using Letters = std::vector<std::string_view>;

// A row's text must not steer the terminal.
Letters letters_of(std::string_view text) {
  Letters letters;
  while (!text.empty()) {
    const Utf8Character character = first_utf8_character(text);
    const size_t size = std::max(character.bytes, 1);
    const bool is_control = character.code < ' ' || (character.code >= 0x7F && character.code < 0xA0);
    letters.push_back(is_control ? " " : text.substr(0, size));
    text.remove_prefix(size);
  }
  return letters;
}

// Each line is padded to `width`.
std::vector<std::string> wrap_cell(const Letters& letters, size_t width) {
  std::vector<std::string> lines;
  for (size_t at = 0; at < letters.size() && lines.size() < kMostCellLines;) {
    size_t end = std::min(at + width, letters.size());
    size_t space = end;
    while (end < letters.size() && space > at && letters[space] != " ") --space;
    if (space > at) end = space;
    std::string& line = lines.emplace_back();
    for (size_t i = at; i < end; ++i)
      line += i + 1 == end && end < letters.size() && lines.size() == kMostCellLines ? "…" : letters[i];
    line.append(width - (end - at), ' ');
    at = end + (end < letters.size() && letters[end] == " " ? 1 : 0);
  }
  return lines;
}

size_t terminal_width() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 160;
}

}  // namespace

std::string tabulate_preview(std::span<const std::string> json_lines) {
  std::vector<std::vector<std::string>> rows(1);
  for (const std::string& line : json_lines) {
    rows.emplace_back();
    for (const JsonMember& member : split_json_object(line).members) {
      const size_t column = std::ranges::find(rows.front(), member.key) - rows.front().begin();
      if (column == rows.front().size()) rows.front().push_back(member.key);
      rows.back().resize(std::max(rows.back().size(), column + 1));
      rows.back()[column] = json_value_text(member.value);
    }
  }
  std::vector<size_t> widths(rows.front().size(), 1);
  for (std::vector<std::string>& row : rows) {
    row.resize(widths.size());
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], std::min(letters_of(row[i]).size(), terminal_width()));
  }
  while (!widths.empty() && std::reduce(widths.begin(), widths.end(), kPreviewGap * widths.size()) > terminal_width() &&
         std::ranges::max(widths) > kNarrowestColumn) {
    --*std::ranges::max_element(widths);
  }
  auto rule = rows.emplace(rows.begin() + 1);
  for (const size_t width : widths) rule->emplace_back(width, '-');

  std::string table;
  for (const std::vector<std::string>& row : rows) {
    std::vector<std::vector<std::string>> cells;
    size_t height = 0;
    for (size_t i = 0; i < row.size(); ++i)
      height = std::max(height, cells.emplace_back(wrap_cell(letters_of(row[i]), widths[i])).size());
    for (size_t line = 0; line < height; ++line) {
      for (size_t i = 0; i < cells.size(); ++i)
        (table += line < cells[i].size() ? cells[i][line] : std::string(widths[i], ' ')).append(kPreviewGap, ' ');
      table.erase(table.find_last_not_of(' ') + 1) += '\n';
    }
  }
  return table;
}

}  // namespace millrace
