#include "report/page/figures.h"

#include "base/utf8.h"

namespace millrace::report {

std::string format_reading(const Reading& reading) {
  return reading ? (reading.rough ? "~" : "") + format_figure(reading.value) : "";
}

std::string printable(std::string_view text) {
  const std::string valid = replace_invalid_utf8(text);
  std::string line;
  for (std::string_view rest = valid; !rest.empty();) {
    const auto [code, bytes] = first_utf8_character(rest);
    const bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
                            (code >= 0x2066 && code <= 0x2069) || code == 0xFFFE || code == 0xFFFF;
    line += is_control ? " " : rest.substr(0, bytes);
    rest.remove_prefix(bytes);
  }
  return line;
}

std::string escape_markup(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    switch (letter) {
      case '&':
        escaped += "&amp;";
        break;
      case '<':
        escaped += "&lt;";
        break;
      case '>':
        escaped += "&gt;";
        break;
      case '"':
        escaped += "&quot;";
        break;
      default:
        escaped += letter;
    }
  }
  return escaped;
}

}  // namespace millrace::report
