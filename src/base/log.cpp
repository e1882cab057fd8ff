#include "base/log.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>

namespace millrace {

void detail::write_log(fmt::string_view prefix, fmt::string_view format, fmt::format_args args) {
  // On a terminal a progress bar may occupy the line; it draws itself again on its next update.
  static const bool on_terminal = isatty(STDERR_FILENO) != 0;
  const std::string line = fmt::format("{}{}{}\n", on_terminal ? "\r\x1b[K" : "", prefix, fmt::vformat(format, args));
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace millrace
