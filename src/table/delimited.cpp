#include "table/delimited.h"

#include <algorithm>
#include <utility>

#include "table/column_names.h"

namespace millrace {
namespace {

constexpr size_t kSampledRecords = 50;
constexpr size_t kMaxTitleRecords = 20;
constexpr size_t kSampledBytes = size_t{1} << 20;

bool ends_cell(std::string_view text, size_t at, char delimiter) {
  return at == text.size() || text[at] == delimiter || text[at] == '\n' || text[at] == '\r';
}

size_t skip_padding(std::string_view text, size_t at) { return std::min(text.size(), text.find_first_not_of(' ', at)); }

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
};

RawCell read_cell(std::string_view text, size_t start, char delimiter) {
  const size_t open = skip_padding(text, start);
  const bool opens_quote = open < text.size() && text[open] == '"';
  const size_t close = opens_quote ? find_closing_quote(text, open) : std::string_view::npos;
  if (close != std::string_view::npos) {
    const size_t end = skip_padding(text, close + 1);
    if (ends_cell(text, end, delimiter)) return {text.substr(open + 1, close - open - 1), end, true};
  }
  size_t end = start;
  while (!ends_cell(text, end, delimiter)) ++end;
  return {text.substr(start, end - start), end, false, opens_quote && close >= end, opens_quote};
}

struct SampledRecord {
  std::vector<std::string> cells;
  size_t offset = 0;
  size_t end = 0;
  size_t filled = 0;  // Cells that are not blank.
  bool follows_blank = false;
};

// The first records that are not blank.
std::vector<SampledRecord> sample_records(std::string_view text, char delimiter) {
  std::vector<SampledRecord> records;
  bool follows_blank = false;
  for (size_t offset = 0; offset < text.size() && records.size() < kSampledRecords;) {
    if (offset > kSampledBytes && !records.empty()) break;
    SampledRecord sampled{.offset = offset, .follows_blank = follows_blank};
    const DelimitedRecord record = read_delimited_record(text.substr(offset, kSampledBytes), delimiter, &sampled.cells);
    sampled.end = offset += record.full_size;
    sampled.filled = std::ranges::count_if(sampled.cells, [](const auto& cell) { return !trim_spaces(cell).empty(); });
    follows_blank = record.is_blank;
    if (!record.is_blank) records.push_back(std::move(sampled));
  }
  return records;
}

// How well record number `index` would do as the header; the greatest wins.
struct HeaderMerit {
  bool has_wanted = false;
  bool fits_rows = false;  // It has several cells, and most records below have as many.
  int nearness = 0;        // To the top of the file.
  size_t width = 0;

  auto operator<=>(const HeaderMerit&) const = default;
};

// A title is narrower than the header, or set off by a blank line. Anything else above it would be a lost row.
bool has_only_titles_above(std::span<const SampledRecord> records, size_t index) {
  const SampledRecord& header = records[index];
  const auto is_title = [&](const SampledRecord& record) {
    return record.filled < header.filled || record.cells.size() < header.cells.size() ||
           record.cells.front().starts_with('#') || (record.filled == 1 && header.cells.size() == 1);
  };
  return header.follows_blank || std::ranges::all_of(records.first(index), is_title);
}

HeaderMerit judge_header(std::span<const SampledRecord> records, size_t index, std::span<const std::string> wanted) {
  const std::vector<std::string>& cells = records[index].cells;
  const auto below = records.subspan(index + 1);
  const size_t alike = std::ranges::count_if(below, [&](const auto& row) { return row.cells.size() == cells.size(); });
  const auto is_there = [&](const std::string& name) { return !matching_columns(cells, name).empty(); };
  return {.has_wanted = !wanted.empty() && std::ranges::all_of(wanted, is_there),
          .fits_rows = records[index].filled > 1 && (2 * alike > below.size() || (index == 0 && below.empty())),
          .nearness = -static_cast<int>(index),
          .width = cells.size()};
}

size_t usual_width(std::span<const SampledRecord> records) {
  std::vector<size_t> widths;
  for (const SampledRecord& record : records) widths.push_back(record.cells.size());
  std::ranges::sort(widths);
  return widths.empty() ? 0 : widths[(widths.size() - 1) / 2];
}

}  // namespace

DelimitedRecord read_delimited_record(std::string_view text, char delimiter, std::vector<std::string>* cells) {
  DelimitedRecord record;
  for (size_t start = 0;; start = record.size + 1) {
    const RawCell cell = read_cell(text, start, delimiter);
    if (cells != nullptr) cells->push_back(cell.is_quoted ? undouble_quotes(cell.text) : std::string(cell.text));
    ++record.width;
    record.ends_blank = trim_spaces(cell.text).empty();
    // In a file of one column, "" is how an empty value differs from a blank line.
    if (!record.ends_blank || (cell.is_quoted && delimiter == kNoDelimiter)) record.is_blank = false;
    record.has_open_quote |= cell.has_open_quote;
    record.has_stray_quote |= cell.has_stray_quote;
    record.size = cell.end;
    if (ends_cell(text, cell.end, kNoDelimiter)) break;
  }
  record.full_size = std::min(text.size(), record.size + (text.substr(record.size).starts_with("\r\n") ? 2 : 1));
  return record;
}

DelimitedLayout find_delimited_layout(std::string_view text, const DelimitedHints& hints) {
  const std::string delimiters =
      hints.delimiter ? std::string{*hints.delimiter} : hints.likeliest + std::string(",;\t|");
  DelimitedLayout layout;
  std::optional<HeaderMerit> best;
  for (const char delimiter : delimiters) {
    const std::vector<SampledRecord> records = sample_records(text, delimiter);
    for (size_t index = 0; index < std::min(records.size(), kMaxTitleRecords + 1); ++index) {
      if (!has_only_titles_above(records, index)) continue;
      const HeaderMerit merit = judge_header(records, index, hints.wanted);
      if (best && merit <= *best) continue;
      best = merit;
      const SampledRecord& header = records[index];
      layout = {merit.width == 1 ? kNoDelimiter : delimiter,        header.cells, header.offset, header.end,
                usual_width(std::span(records).subspan(index + 1)), index > 0};
    }
  }
  return layout;
}

}  // namespace millrace
