// How a workbook spells its values (ECMA-376, part 1).
#pragma once

#include <string>
#include <string_view>

namespace millrace {

enum class NumberStyle : uint8_t { number, date, duration };

// `code` is the format's own text, for one that the workbook defines.
NumberStyle style_of_format(int id, std::string_view code);

// As JSON: a number in its shortest spelling, or a date, time or duration as a string in ISO 8601.
std::string spell_excel_number(double value, NumberStyle style, bool counts_from_1904);

// Control characters stand in a string as _x000D_.
std::string unescape_excel_text(std::string_view text);

}  // namespace millrace
