#include "table/table_writer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/utf8.h"
#include "table/column_names.h"
#include "table/json_text.h"
#include "table/parquet.h"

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

// JSON keys must differ from one another; a CSV header need only differ from the job's own columns.
std::vector<std::string> name_input_columns(std::span<const std::string> input, std::span<const std::string> own,
                                            bool must_be_unique) {
  std::set<std::string> taken(input.begin(), input.end());
  taken.insert(own.begin(), own.end());
  std::set<std::string_view> seen;
  std::vector<std::string> names;
  for (const std::string& column : input) {
    const bool clashes = std::ranges::count(own, column) > 0;
    std::string name = column;
    if (clashes || (must_be_unique && !seen.insert(column).second)) {
      const std::string stem = clashes ? "input_" + column : column;
      name = stem;
      for (int copy = 2; !taken.insert(name).second; ++copy) name = fmt::format("{}_{}", stem, copy);
      log_info("The input's column {} is {} in the output.", json_string(column), json_string(name));
    }
    names.push_back(replace_invalid_utf8(name));
  }
  return names;
}

}  // namespace

TableFormat table_format_of(const std::filesystem::path& output) {
  const std::u32string extension = fold_name(output.extension().string());
  if (extension == U".csv") return TableFormat::csv;
  if (extension == U".tsv") return TableFormat::tsv;
  if (extension == U".jsonl" || extension == U".ndjson") return TableFormat::jsonl;
  if (has_parquet_extension(output)) return TableFormat::parquet;
  fail_usage("the output of a table job must end in .csv, .tsv, .jsonl or .parquet, which {} does not",
             output.string());
}

bool reads_as_formula(std::string_view cell) {
  const std::string_view text = trim_spaces(cell);
  return text.size() > 1 && std::string_view("=+-@").find(text.front()) != std::string_view::npos &&
         !is_plain_number(text);
}

TableWriter::TableWriter(TableFormat format, std::span<const std::string> input_columns,
                         std::span<const std::string> own_columns, bool escape_formulas)
    : format_(format),
      escape_formulas_(escape_formulas),
      input_width_(input_columns.size()),
      names_(name_input_columns(input_columns, own_columns, writes_json())) {
  names_.insert(names_.end(), own_columns.begin(), own_columns.end());
  if (writes_json()) std::ranges::transform(names_, names_.begin(), json_string);
}

std::string TableWriter::header() const {
  if (format_ == TableFormat::jsonl) return "";
  if (format_ == TableFormat::parquet) return fmt::format("[{}]\n", fmt::join(names_, ","));
  std::string line;
  for (const std::string& name : names_) append_cell(name, line);
  line.back() = '\n';
  return line;
}

std::string TableWriter::line(const TableRow& row, std::span<const Cell> own) const {
  std::string line;
  if (writes_json()) {
    const auto append_member = [&](size_t column, const Cell& cell) {
      line.append(line.empty() ? "{" : ",").append(names_[column]).append(":");
      line += cell.json.empty() ? json_string(cell.text) : cell.json;
    };
    for (const Cell& cell : row.cells) append_member(cell.column, cell);
    for (size_t i = 0; i < own.size(); ++i) append_member(input_width_ + i, own[i]);
    return line += "}\n";
  }
  std::vector<std::string_view> texts(input_width_);
  for (const Cell& cell : row.cells) texts[cell.column] = cell.text;
  for (const std::string_view text : texts) append_cell(text, line);
  for (const Cell& cell : own) append_cell(cell.text, line);
  line.back() = '\n';
  return line;
}

void TableWriter::append_cell(std::string_view text, std::string& line) const {
  const char delimiter = format_ == TableFormat::csv ? ',' : '\t';
  // A spreadsheet may split a CSV file at semicolons or tabs as well, so those are quoted too.
  const bool needs_quotes = std::ranges::any_of(text, [&](char c) {
    return c == '"' || c == '\n' || c == '\r' || c == '\t' || (delimiter == ',' && (c == ',' || c == ';'));
  });
  if (needs_quotes) line += '"';
  if (escape_formulas_ && reads_as_formula(text)) line += '\'';
  for (size_t quote = text.find('"'); quote != std::string_view::npos; quote = text.find('"')) {
    line.append(text.substr(0, quote + 1)) += '"';
    text.remove_prefix(quote + 1);
  }
  line += text;
  if (needs_quotes) line += '"';
  line += delimiter;
}

}  // namespace millrace
