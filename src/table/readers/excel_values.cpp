#include "table/readers/excel_values.h"

#include <fmt/format.h>

#include <charconv>
#include <chrono>
#include <cmath>

#include "base/json_text.h"

namespace millrace {
namespace {

constexpr int64_t kMillisecondsInDay = 86'400'000;
constexpr double kLastExcelDay = 2'958'466;  // The year 10,000.

std::string spell_seconds(int64_t milliseconds, int width) {
  const std::string whole = fmt::format("{:0{}}", milliseconds / 1000 % 60, width);
  return milliseconds % 1000 == 0 ? whole : fmt::format("{}.{:03}", whole, milliseconds % 1000);
}

std::string spell_moment(int64_t milliseconds, bool counts_from_1904) {
  using namespace std::chrono;
  const int64_t serial = milliseconds / kMillisecondsInDay;
  const int64_t rest = milliseconds % kMillisecondsInDay;
  std::string time = fmt::format("{:02}:{:02}:{}", rest / 3'600'000, rest / 60'000 % 60, spell_seconds(rest, 2));
  if (serial == 0) return time;
  // Excel counts a 29 February 1900, which never was.
  const sys_days epoch = counts_from_1904 ? 1904y / January / 1 : 1899y / December / (serial < 60 ? 31 : 30);
  const year_month_day date(epoch + days(serial));
  const std::string day = fmt::format("{:04}-{:02}-{:02}", static_cast<int>(date.year()),
                                      static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()));
  return rest == 0 ? day : day + "T" + time;
}

}  // namespace

NumberStyle style_of_format(int id, std::string_view code) {
  if (code.empty()) {
    const auto within = [id](int first, int last) { return id >= first && id <= last; };
    if (id == 46) return NumberStyle::duration;
    return within(14, 22) || within(27, 36) || within(45, 47) || within(50, 58) ? NumberStyle::date
                                                                                : NumberStyle::number;
  }
  for (size_t at = 0; at < code.size() && code[at] != ';'; ++at) {
    if (code[at] == '"' || code[at] == '[') {
      const size_t end = std::min(code.size(), code.find(code[at] == '"' ? '"' : ']', at + 1));
      const std::string_view inside = code.substr(at + 1, end - at - 1);
      if (code[at] == '[' && !inside.empty() && inside.find_first_not_of("hmsHMS") == inside.npos)
        return NumberStyle::duration;
      at = end;
    } else if (code[at] == '\\' || code[at] == '_' || code[at] == '*') {
      ++at;
    } else if (std::string_view("dmyhsDMYHS").find(code[at]) != code.npos) {
      return NumberStyle::date;
    }
  }
  return NumberStyle::number;
}

std::string spell_excel_number(double value, NumberStyle style, bool counts_from_1904) {
  if (style == NumberStyle::number || std::abs(value) >= kLastExcelDay || (value < 0 && style == NumberStyle::date)) {
    return value == std::trunc(value) && std::abs(value) < 1e21 ? fmt::format("{:.0f}", value)
                                                                : fmt::format("{}", value);
  }
  const int64_t milliseconds = std::llround(std::abs(value) * kMillisecondsInDay);
  if (style == NumberStyle::date) return json_string(spell_moment(milliseconds, counts_from_1904));
  return fmt::format(R"("{}PT{}H{}M{}S")", value < 0 ? "-" : "", milliseconds / 3'600'000, milliseconds / 60'000 % 60,
                     spell_seconds(milliseconds, 1));
}

std::string unescape_excel_text(std::string_view text) {
  std::string plain;
  for (size_t at = text.find("_x"); at != text.npos; at = text.find("_x")) {
    const std::string_view escape = text.substr(at, 7);
    unsigned code = 0;
    const bool is_escape = escape.size() == 7 && escape.back() == '_' &&
                           std::from_chars(&escape[2], &escape[6], code, 16).ptr == &escape[6] &&
                           (code < 0xD800 || code > 0xDFFF);
    plain += text.substr(0, at);
    plain += is_escape ? json_value_text(fmt::format(R"("\u{:04x}")", code)) : "_";
    text.remove_prefix(at + (is_escape ? escape.size() : 1));
  }
  return plain += text;
}

}  // namespace millrace
