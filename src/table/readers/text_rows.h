// What the formats of text share: one pass over the file finds its rows, and only their places stay in memory.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/read_ahead.h"
#include "table/row_source.h"

namespace millrace {

// A row past this makes the whole file unreadable: it takes too much memory to find its end.
inline constexpr size_t kMaxScannedRowBytes = size_t{256} << 20;

// A moving view of a file. Offsets never go backwards.
class TextWindow {
 public:
  explicit TextWindow(const UserFile& text)
      : text_(text), end_(text.file.size()), start_(text.start), counted_(start_) {}

  uint64_t end() const { return end_; }

  // At least `least` bytes, unless the file ends first. The view lasts until the next call.
  std::string_view from(uint64_t offset, size_t least = 4096);

  // Widens the view until `is_enough` or the file's end. Returns nothing once it is past kMaxScannedRowBytes.
  std::optional<std::string_view> until(uint64_t offset, const std::function<bool(std::string_view)>& is_enough);

  int64_t line_at(uint64_t offset);  // Which must lie in the last view, or at its end.

  char line_end = '\n';

 private:
  const UserFile& text_;
  uint64_t end_;
  uint64_t start_;
  std::string bytes_;
  uint64_t counted_;
  int64_t line_ = 1;
};

class TextRows : public RowSource {
 public:
  int64_t line(RowNumber row) const final;
  size_t size(RowNumber row) const final { return spans_[row] & kSizeMask; }
  TableRow read_row(RowNumber row) const final;
  std::string read_text(RowNumber row) const final;
  Digest digest_in_format_1(RowNumber rows) const final;
  void check_for_growth() const final;

 protected:
  TextRows(UserFile text, const std::filesystem::path& path);

  // Fills in the cells, as far as they can be read. Throws Error (invalid_request) for a row that cannot be used.
  virtual void split(std::string_view text, TableRow& row) const = 0;

  void add_header(std::span<const std::string> cells);
  void add_row(TextWindow& window, uint64_t offset, std::string_view text);
  void end_scan(const TextWindow& window);
  [[noreturn]] void refuse_endless_row(int64_t line) const;

  UserFile text_;

 private:
  static constexpr int kSizeBits = 25;
  static constexpr uint64_t kSizeMask = (uint64_t{1} << kSizeBits) - 1;
  static constexpr RowNumber kRowsForLine = 32;

  uint64_t offset(RowNumber row) const { return spans_[row] >> kSizeBits; }
  std::string read_checked(RowNumber row) const;

  std::vector<std::string> header_;
  Digester digester_;
  char line_end_ = '\n';
  uint64_t scanned_bytes_ = 0;
  std::optional<File> source_;  // As it lies on the disk,
  uint64_t source_bytes_ = 0;   // and its size when it was opened.

  // Twelve bytes a row. These grow without copying themselves.
  std::deque<uint64_t> spans_;
  std::deque<uint32_t> checksums_;
  ReadAhead read_ahead_;
  std::deque<int64_t> lines_;  // Of one row in kRowsForLine.
  std::map<RowNumber, size_t> large_rows_;
};

// LF, unless the first line ends in CR alone.
char line_end_of(std::string_view start);

}  // namespace millrace
