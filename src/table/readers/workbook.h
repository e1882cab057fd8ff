// The cells of one sheet of an Excel workbook.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "table/row_source.h"

namespace millrace {

inline constexpr uint64_t kMaxWorkbookPartBytes = uint64_t{2} << 30;  // Unpacked.
inline constexpr int64_t kMaxSheetRows = 1 << 20;

// In place of the value of a formula that no program has computed yet.
inline constexpr std::string_view kUncomputedFormula = "=";

// Calls `take` for each row that has a value, in order, with its number from 1 and its values as JSON. An empty cell
// is an empty string.
void read_sheet(const UserFile& workbook, const InputOptions& options,
                const std::function<void(int64_t number, std::vector<std::string> values)>& take);

}  // namespace millrace
