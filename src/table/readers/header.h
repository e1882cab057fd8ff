// Finding the header among the first rows of a file or a sheet, below any titles.
#pragma once

#include <compare>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace millrace {

inline constexpr size_t kSampledRecords = 50;

struct SampledRecord {
  std::vector<std::string> cells;  // Not all blank.
  bool follows_blank = false;
};

// The greatest wins.
struct HeaderMerit {
  bool has_wanted = false;
  bool fits_rows = false;  // It has several cells, and most records below have as many.
  int nearness = 0;        // To the top: minus the record's index.
  size_t width = 0;

  size_t index() const { return -nearness; }
  auto operator<=>(const HeaderMerit&) const = default;
};

// `records` is not empty. `wanted` are names that the header should hold.
HeaderMerit find_header(std::span<const SampledRecord> records, std::span<const std::string> wanted);

std::vector<std::string> numbered_columns(size_t count);  // "1", "2", ...

}  // namespace millrace
