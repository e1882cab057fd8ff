// CSV and TSV.
#include <algorithm>
#include <utility>

#include "base/names.h"
#include "table/writers/layout.h"

namespace millrace {
namespace {

// As in -5, +1,234.50, -0,5, -1e-3 or -12%.
bool is_plain_number(std::string_view text) {
  if (text.ends_with('%')) text.remove_suffix(1);
  const auto is_signed_run = [](std::string_view part, std::string_view allowed) {
    if (part.starts_with('-') || part.starts_with('+')) part.remove_prefix(1);
    return part.find_first_not_of(allowed) == part.npos && part.find_first_of("0123456789") != part.npos;
  };
  const size_t exponent = text.find_first_of("eE");
  return is_signed_run(text.substr(0, exponent), "0123456789.,") &&
         (exponent == std::string_view::npos || is_signed_run(text.substr(exponent + 1), "0123456789"));
}

class DelimitedWriter final : public TableWriter {
 public:
  DelimitedWriter(TableLayout layout, const WriterOptions& options)
      : layout_(std::move(layout)),
        delimiter_(options.format == TableFormat::csv ? ',' : '\t'),
        escapes_formulas_(options.escape_formulas) {}

  std::string header() const override {
    WrittenRow line;
    for (const OutputColumn& column : layout_.columns()) append_cell(column.name, line);
    line.bytes.back() = '\n';
    return line.bytes;
  }

  WrittenRow write(const TableRow& row, std::span<const std::string> added) const override {
    WrittenRow line;
    layout_.visit(row, added,
                  [&](size_t, std::optional<OutputValue> value) { append_cell(value ? value->text : "", line); });
    line.bytes.back() = '\n';
    return line;
  }

 private:
  void append_cell(std::string_view text, WrittenRow& row) const {
    // A spreadsheet may split a CSV file at semicolons or tabs as well, so those are quoted too.
    const bool needs_quotes = std::ranges::any_of(text, [&](char c) {
      return c == '"' || c == '\n' || c == '\r' || c == '\t' || (delimiter_ == ',' && (c == ',' || c == ';'));
    });
    std::string& line = row.bytes;
    if (needs_quotes) line += '"';
    if (escapes_formulas_ && reads_as_formula(text)) {
      line += '\'';
      ++row.escaped_cells;
    }
    for (size_t quote = text.find('"'); quote != std::string_view::npos; quote = text.find('"')) {
      line.append(text.substr(0, quote + 1)) += '"';
      text.remove_prefix(quote + 1);
    }
    line += text;
    if (needs_quotes) line += '"';
    line += delimiter_;
  }

  TableLayout layout_;
  char delimiter_;
  bool escapes_formulas_;
};

}  // namespace

bool reads_as_formula(std::string_view cell) {
  const std::string_view text = trim_spaces(cell);
  return text.size() > 1 && std::string_view("=+-@").find(text.front()) != std::string_view::npos &&
         !is_plain_number(text);
}

std::unique_ptr<TableWriter> make_delimited_writer(TableLayout layout, const WriterOptions& options) {
  return std::make_unique<DelimitedWriter>(std::move(layout), options);
}

}  // namespace millrace
