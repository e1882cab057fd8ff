// CSV and TSV files as rows.
#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/names.h"
#include "base/utf8.h"
#include "table/readers/delimited.h"
#include "table/readers/header.h"
#include "table/readers/text_rows.h"

namespace millrace {
namespace {

constexpr size_t kMaxHeaderBytes = size_t{1} << 20;
constexpr size_t kFewestWeldedLines = 10;

struct DelimitedLayout {
  Dialect dialect;
  HeaderMerit merit;
  std::vector<std::string> header;
  size_t header_start = 0;
  size_t body_start = 0;
};

std::optional<DelimitedLayout> layout_with(std::string_view text, Dialect dialect, const InputOptions& options) {
  std::vector<SampledRecord> records;
  std::vector<std::pair<size_t, size_t>> spans;
  bool follows_blank = false;
  for (size_t at = 0;
       at < text.size() && records.size() < kSampledRecords && (at <= kMaxHeaderBytes || records.empty());) {
    SampledRecord sampled{.follows_blank = follows_blank};
    const DelimitedRecord record = read_delimited_record(text.substr(at), dialect, &sampled.cells);
    follows_blank = record.is_blank;
    if (!record.is_blank) {
      records.push_back(std::move(sampled));
      spans.emplace_back(at, at + record.full_size);
    }
    at += record.full_size;
  }
  if (records.empty()) return std::nullopt;
  if (options.no_header) {
    std::map<size_t, size_t> widths;
    for (const SampledRecord& record : records) ++widths[record.cells.size()];
    const auto usual =
        *std::ranges::max_element(widths, {}, [](const auto& entry) { return std::pair(entry.second, entry.first); });
    const HeaderMerit merit{.fits_rows = usual.first > 1 && 2 * usual.second > records.size(), .width = usual.first};
    return DelimitedLayout{dialect, merit, numbered_columns(usual.first)};
  }
  const HeaderMerit merit = find_header(records, options.wanted_columns);
  const auto [start, end] = spans[merit.index()];
  return DelimitedLayout{dialect, merit, std::move(records[merit.index()].cells), start, end};
}

std::optional<DelimitedLayout> find_layout(std::string_view text, char likeliest, const InputOptions& options) {
  const char line_end = line_end_of(text);
  std::optional<DelimitedLayout> best;
  for (const char delimiter : options.delimiter ? std::string{*options.delimiter} : likeliest + std::string(",;\t|")) {
    std::optional<DelimitedLayout> layout = layout_with(text, {delimiter, line_end}, options);
    if (layout && (!best || layout->merit > best->merit)) best = std::move(layout);
  }
  if (best && best->header.size() == 1) best->dialect.delimiter.reset();
  return best;
}

class DelimitedRows final : public TextRows {
 public:
  DelimitedRows(UserFile text, const std::filesystem::path& path, char likeliest, const InputOptions& options)
      : TextRows(std::move(text), path), trusts_quotes_(options.trust_quotes) {
    TextWindow window(text_);
    const std::optional<DelimitedLayout> layout =
        find_layout(window.from(text_.start, 3 * kMaxHeaderBytes), likeliest, options);
    if (!layout) fail("{} is empty: it has not even a header", facts_.name);
    dialect_ = layout->dialect;
    window.line_end = dialect_.line_end;
    take_header(*layout, window);
    scan(window, text_.start + layout->body_start);
    // R's write.table leaves the rows' names out of the header. An unquoted comma in prose has a space after it.
    if (!options.no_header && facts_.rows > 0 && least_width_ == width() + 1 && most_width_ == least_width_ &&
        !always_ends_blank_ && !has_spaced_cells_) {
      log_info("Every row of {} has one cell more than the header, so the first is read as \"row_name\".", facts_.name);
      facts_.columns.insert(facts_.columns.begin(), "row_name");
    }
    end_scan(window);
  }

 private:
  size_t width() const { return facts_.columns.size(); }

  void take_header(const DelimitedLayout& layout, TextWindow& window) {
    if (layout.body_start - layout.header_start > kMaxHeaderBytes) {
      fail("the header of {} is longer than the limit of {} MiB", facts_.name, kMaxHeaderBytes >> 20);
    }
    if (layout.header.size() > kMaxColumns) fail("{} has more than {} columns", facts_.name, kMaxColumns);
    for (const std::string& name : layout.header) {
      if (!is_valid_utf8(name) || name.find('\0') != name.npos)
        fail("the header of {} is not UTF-8. {}.", facts_.name, kEncodingAdvice);
    }
    if (layout.merit.index() > 0) {
      log_info("The header of {} is on line {}; the text above it is left out.", facts_.name,
               window.line_at(text_.start + layout.header_start));
    }
    facts_.columns = layout.header;
    add_header(layout.header);
    pads_delimiters_ = std::all_of(layout.header.begin() + 1, layout.header.end(),
                                   [](const auto& name) { return name.starts_with(' ') && !name.ends_with(' '); });
  }

  void scan(TextWindow& window, uint64_t at) {
    while (at < window.end()) {
      DelimitedRecord record;
      const auto is_settled = [&](std::string_view view) {
        return (record = read_delimited_record(view, dialect_)).is_settled;
      };
      if (!window.until(at, is_settled) && record.size >= kMaxScannedRowBytes) refuse_endless_row(window.line_at(at));
      const std::string_view view = window.from(at, 0);
      const size_t own_line = unquoted_tsv_line(view.substr(0, record.size));
      if (own_line > 0) record = read_delimited_record(view.substr(0, own_line), dialect_);
      const std::string_view text = view.substr(0, record.size);
      if (own_line > 0) {
        doubt(window.line_at(at), "its lines look like rows of their own, unless --trust-quotes says otherwise");
      } else if (record.has_stray_quote && (dialect_.delimiter != '\t' || text.find("\\\"") != text.npos)) {
        doubt(window.line_at(at),
              R"(a quote within quotes must be written "", and not \" or ")");  // In TSV it is often just text.
      }
      if (record.is_blank) {
        ++facts_.blank_rows;
      } else {
        add_row(window, at, text);
        note_shape(record);
      }
      at += record.full_size;
    }
  }

  void note_shape(const DelimitedRecord& record) {
    least_width_ = std::min(least_width_, record.width);
    most_width_ = std::max(most_width_, record.width);
    facts_.short_rows += record.width < width() ? 1 : 0;
    always_ends_blank_ &= record.ends_blank;
    has_spaced_cells_ |= record.has_spaced_cell;
    has_blanks_in_last_column_ |= record.ends_blank && record.width == width();
  }

  void doubt(int64_t line, std::string_view reason) {
    if (std::exchange(has_doubted_, true)) return;
    log_warning(
        "some cells of {} start with a quote and are not read as quoted, first at line {}: {}. Such a cell keeps its "
        "quotes and ends at the next delimiter or line break.",
        facts_.name, line, reason);
  }

  bool is_as_wide_as_header(std::string_view line) const {
    return std::ranges::count(line, dialect_.delimiter) + 1 == std::ssize(facts_.columns);
  }

  // Many programs write TSV without quoting, where two stray quotes would weld rows together. If the record's first
  // and last lines are each as wide as the header, returns the size of the first.
  size_t unquoted_tsv_line(std::string_view record) const {
    const size_t first_end =
        dialect_.delimiter == '\t' && !trusts_quotes_ ? record.find(dialect_.line_end) : record.npos;
    const bool is_welded = first_end != record.npos && is_as_wide_as_header(record.substr(0, first_end)) &&
                           is_as_wide_as_header(record.substr(record.rfind(dialect_.line_end)));
    return is_welded ? first_end + 1 : 0;
  }

  void refuse_welded_rows(std::string_view record) const {
    if (!dialect_.delimiter || trusts_quotes_) return;
    size_t lines = 1;
    size_t filled = 1;
    for (size_t at = record.find(dialect_.line_end); at != record.npos; ++lines) {
      const size_t start = at + 1;
      at = record.find(dialect_.line_end, start);
      const std::string_view line = record.substr(start, at - start);
      if (trim_spaces(line).empty()) continue;
      if (!is_as_wide_as_header(line)) return;
      ++filled;
    }
    if (filled < kFewestWeldedLines) return;
    fail_request("",
                 "a quoted cell runs over this line and the next {}, which all look like rows of their own. Remove the "
                 "stray quotes or, if it is one cell, give --trust-quotes",
                 lines - 1);
  }

  void split(std::string_view text, TableRow& row) const override {
    std::vector<std::string> cells;
    const bool is_utf8 = is_valid_utf8(text);
    const DelimitedRecord record = read_delimited_record(is_utf8 ? text : replace_invalid_utf8(text), dialect_, &cells);
    // A blank cell too many is a needless delimiter, or else the last column's, pushed along by one that lacks quotes.
    if (cells.size() <= least_width_ || !has_blanks_in_last_column_) {
      while (cells.size() > width() && trim_spaces(cells.back()).empty()) cells.pop_back();
    }
    row.cells.reserve(width());
    for (size_t i = 0; i < cells.size(); ++i) {
      if (i < width()) {
        const bool is_padded = pads_delimiters_ && i > 0 && cells[i].starts_with(' ');
        row.cells.push_back({.column = i, .text = std::move(cells[i]), .is_raw = true, .is_padded = is_padded});
      } else {
        (row.cells.back().text += *dialect_.delimiter) += cells[i];  // So that the output loses none of them.
      }
    }
    if (!is_utf8) fail_request("", "the row is not valid UTF-8. {}", kEncodingAdvice);
    if (record.has_open_quote && dialect_.delimiter != '\t')
      fail_request("", "a cell opens a quote and does not close it");
    if (cells.size() > width()) {
      fail_request("", "the row has {} cells and the header {}: a value that holds the delimiter needs quotes",
                   cells.size(), width());
    }
    refuse_welded_rows(text);
  }

  Dialect dialect_;
  bool trusts_quotes_;
  bool pads_delimiters_ = false;
  bool has_doubted_ = false;

  size_t least_width_ = SIZE_MAX;
  size_t most_width_ = 0;
  bool always_ends_blank_ = true;
  bool has_spaced_cells_ = false;
  bool has_blanks_in_last_column_ = false;
};

}  // namespace

RowSourcePtr read_delimited(UserFile text, const std::filesystem::path& path, char likeliest,
                            const InputOptions& options) {
  return std::make_unique<DelimitedRows>(std::move(text), path, likeliest, options);
}

}  // namespace millrace
