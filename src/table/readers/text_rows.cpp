#include "table/readers/text_rows.h"

#include <fcntl.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace millrace {
namespace {

constexpr size_t kWindowBytes = size_t{1} << 20;
constexpr size_t kShortCellBytes = size_t{64} << 10;  // A row that is too large keeps its cells of up to this size.

}  // namespace

std::string_view TextWindow::from(uint64_t offset, size_t least) {
  offset = std::min(offset, end_);
  if (std::min(offset + least, end_) > start_ + bytes_.size()) {
    line_at(offset);
    const size_t wanted = std::min<uint64_t>(std::max(least, kWindowBytes), end_ - offset);
    bytes_ = text_.file.read(start_ = offset, wanted);
    if (bytes_.size() < wanted) fail("{} was shortened while it was being read", text_.name);
  }
  return std::string_view(bytes_).substr(offset - start_);
}

std::optional<std::string_view> TextWindow::until(uint64_t offset,
                                                  const std::function<bool(std::string_view)>& is_enough) {
  for (std::string_view view = from(offset);; view = from(offset, 2 * view.size())) {
    if (is_enough(view) || offset + view.size() >= end_) return view;
    if (view.size() >= kMaxScannedRowBytes) return std::nullopt;
  }
}

int64_t TextWindow::line_at(uint64_t offset) {
  if (offset <= counted_) return line_;
  const std::string_view passed = std::string_view(bytes_).substr(counted_ - start_, offset - counted_);
  for (size_t at = 0; (at = passed.find(line_end, at)) != std::string_view::npos; ++at) ++line_;
  counted_ = offset;
  return line_;
}

TextRows::TextRows(UserFile text, const std::filesystem::path& path) : text_(std::move(text)) {
  facts_.name = text_.name;
  if (std::error_code absent; path == "-" || !is_regular_file(path, absent)) return;
  source_bytes_ = source_.emplace(path, O_RDONLY).size();
}

void TextRows::add_header(std::span<const std::string> cells) {
  header_.assign(cells.begin(), cells.end());
  for (const std::string& cell : cells) digester_.add_part(cell);
}

void TextRows::add_row(TextWindow& window, uint64_t offset, std::string_view text) {
  if (facts_.rows == INT_MAX || offset >> (64 - kSizeBits) != 0) {
    fail("{} has more than {} rows or 512 GiB: split it", facts_.name, INT_MAX);
  }
  const uint64_t checksum = checksum_of(text);
  digester_.add_number(checksum);
  spans_.push_back(offset << kSizeBits | std::min(text.size(), kMaxRowBytes + 1));
  checksums_.push_back(static_cast<uint32_t>(checksum));
  if (facts_.rows % kRowsForLine == 0) lines_.push_back(window.line_at(offset));
  if (text.size() > kMaxRowBytes) large_rows_[facts_.rows] = text.size();
  ++facts_.rows;
}

void TextRows::end_scan(const TextWindow& window) {
  facts_.digest = digester_.digest();
  line_end_ = window.line_end;
  scanned_bytes_ = window.end();
}

void TextRows::refuse_endless_row(int64_t line) const {
  fail("the row at line {} of {} is larger than the limit of {} MiB", line, facts_.name, kMaxScannedRowBytes >> 20);
}

int64_t TextRows::line(RowNumber row) const {
  int64_t line = lines_[row / kRowsForLine];
  for (uint64_t at = offset(row - row % kRowsForLine); at < offset(row); at += kWindowBytes) {
    line += std::ranges::count(text_.file.read(at, std::min<uint64_t>(kWindowBytes, offset(row) - at)), line_end_);
  }
  return line;
}

std::string TextRows::read_checked(RowNumber row) const {
  const size_t bytes = size(row) > kMaxRowBytes ? large_rows_.at(row) : size(row);
  std::string text = bytes < ReadAhead::kBytes / 8 ? std::string(read_ahead_.read(text_.file, offset(row), bytes))
                                                   : text_.file.read(offset(row), bytes);
  if (static_cast<uint32_t>(checksum_of(text)) != checksums_[row]) {
    fail("{} changed at line {} while the job was running. The same command goes on with it as it is now.", facts_.name,
         line(row));
  }
  return text;
}

std::string TextRows::read_text(RowNumber row) const {
  if (size(row) > kMaxRowBytes) refuse_large_row();
  return read_checked(row);
}

TableRow TextRows::read_row(RowNumber row) const {
  TableRow result;
  try {
    split(read_checked(row), result);
    if (size(row) > kMaxRowBytes) refuse_large_row();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid_request) throw;
    result.problem = error.what();
  }
  if (size(row) > kMaxRowBytes) {
    std::erase_if(result.cells, [](const Cell& cell) { return cell.text.size() > kShortCellBytes; });
  }
  return result;
}

Digest TextRows::digest_in_format_1(RowNumber rows) const {
  Digester digester;
  for (const std::string& cell : header_) digester.add_part(cell);
  for (RowNumber row = 0; row < rows; ++row) digester.add_number(checksum_of(read_checked(row)));
  return digester.digest();
}

void TextRows::check_for_growth() const {
  const bool has_grown = (source_ && source_->size() > source_bytes_) || text_.file.size() > scanned_bytes_;
  if (facts_.rows == 0 || !has_grown) return;
  const int64_t last = line(facts_.rows - 1);
  if (text_.file.read(scanned_bytes_ - 1, 2).find_first_of("\r\n") == std::string::npos) {
    fail(
        "{} was still being written when the job read it: the row at line {} was not whole. Run the same command once "
        "it is complete.",
        facts_.name, last);
  }
  log_warning("{} has grown while the job was running. The same command adds the rows after that at line {}.",
              facts_.name, last);
}

char line_end_of(std::string_view start) {
  size_t end = 0;
  for (bool is_quoted = false; end < start.size() && (is_quoted || (start[end] != '\r' && start[end] != '\n')); ++end) {
    is_quoted ^= start[end] == '"';
  }
  if (end == start.size()) end = start.find_first_of("\r\n");  // A stray quote.
  const size_t after = start.find_first_not_of('\r', end);
  return end == start.npos || (after != start.npos && start[after] == '\n') ? '\n' : '\r';
}

}  // namespace millrace
