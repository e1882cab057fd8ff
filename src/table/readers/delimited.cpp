#include "table/readers/delimited.h"

#include <algorithm>

#include "base/names.h"

namespace millrace {
namespace {

size_t skip_run_of(char letter, std::string_view text, size_t at) {
  return std::min(text.size(), text.find_first_not_of(letter, at));
}

// Where the next line starts, if one ends at `at`.
std::optional<size_t> after_line_end(std::string_view text, size_t at, char line_end) {
  if (at == text.size()) return at;
  if (text[at] == '\n') return at + 1;
  if (text[at] != '\r') return std::nullopt;
  if (line_end == '\r') return at + (text.substr(at).starts_with("\r\n") ? 2 : 1);
  const size_t next = skip_run_of('\r', text.substr(0, at + 3), at);  // Some programs write CR CR LF.
  if (next == text.size()) return next;
  return text[next] == '\n' ? std::optional(next + 1) : std::nullopt;
}

bool ends_cell(std::string_view text, size_t at, Dialect dialect) {
  if (at == text.size() || text[at] == dialect.delimiter) return true;
  return (text[at] == '\n' || text[at] == '\r') && after_line_end(text, at, dialect.line_end);
}

// The quote that closes the one at `open`, or npos.
size_t find_closing_quote(std::string_view text, size_t open) {
  size_t quote = text.find('"', open + 1);
  while (quote != std::string_view::npos && text.substr(quote).starts_with("\"\"")) quote = text.find('"', quote + 2);
  return quote;
}

std::string undouble_quotes(std::string_view quoted) {
  std::string cell;
  cell.reserve(quoted.size());
  for (size_t quote = quoted.find('"'); quote != std::string_view::npos; quote = quoted.find('"')) {
    cell += quoted.substr(0, quote + 1);
    quoted.remove_prefix(quote + 2);
  }
  return cell += quoted;
}

struct RawCell {
  std::string_view text;  // Within its quotes.
  size_t end = 0;
  bool is_quoted = false;
  bool has_open_quote = false;
  bool has_stray_quote = false;
  bool is_settled = true;
};

RawCell read_cell(std::string_view text, size_t start, Dialect dialect) {
  const size_t open = skip_run_of(' ', text, start);
  const bool opens_quote = open < text.size() && text[open] == '"';
  const size_t close = opens_quote ? find_closing_quote(text, open) : std::string_view::npos;
  if (close != std::string_view::npos) {
    const size_t end = skip_run_of(' ', text, close + 1);
    if (ends_cell(text, end, dialect)) return {text.substr(open + 1, close - open - 1), end, true};
  }
  const char delimiter = dialect.delimiter.value_or('\n');
  size_t end = start;
  for (;; ++end) {
    while (end < text.size() && text[end] != delimiter && text[end] != '\n' && text[end] != '\r') ++end;
    if (ends_cell(text, end, dialect)) break;
  }
  return {text.substr(start, end - start), end,         false,
          opens_quote && close >= end,     opens_quote, !opens_quote || close != std::string_view::npos};
}

}  // namespace

DelimitedRecord read_delimited_record(std::string_view text, Dialect dialect, std::vector<std::string>* cells) {
  DelimitedRecord record;
  for (size_t start = 0;; start = record.size + 1) {
    const RawCell cell = read_cell(text, start, dialect);
    if (cells != nullptr) cells->push_back(cell.is_quoted ? undouble_quotes(cell.text) : std::string(cell.text));
    ++record.width;
    record.ends_blank = trim_spaces(cell.text).empty();
    // In a file of one column, "" is how an empty value differs from a blank line.
    if (!record.ends_blank || (cell.is_quoted && !dialect.delimiter)) record.is_blank = false;
    record.has_spaced_cell |= !cell.is_quoted && cell.text.starts_with(' ');
    record.has_open_quote |= cell.has_open_quote;
    record.has_stray_quote |= cell.has_stray_quote;
    record.is_settled &= cell.is_settled;
    record.size = cell.end;
    if (const std::optional<size_t> next = after_line_end(text, cell.end, dialect.line_end)) {
      record.full_size = *next;
      record.is_settled &= *next < text.size();
      return record;
    }
  }
}

}  // namespace millrace
