#include "base/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <string_view>

#include "base/progress.h"

namespace millrace {

std::string format_figure(double value) {
  const double size = std::abs(value);
  if (!(size < 1e15) || (size > 0 && size < 1e-5)) return fmt::format("{:.2e}", value);
  if (size >= 99.95 || size == std::floor(size)) return format_count(std::llround(value));
  return fmt::format("{:.{}f}", value, 2 - static_cast<int>(std::floor(std::log10(size * 1.0005))));
}

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("@%+=:,./_-").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  return quoted + "'";
}

}  // namespace millrace
