#include "base/error.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

namespace millrace {

Error::Error(const std::string& message, ErrorKind kind, std::string param, std::string code)
    : std::runtime_error(message), kind_(kind), param_(std::move(param)), code_(std::move(code)) {}

std::string system_error_text() { return std::generic_category().message(errno); }

void detail::throw_error(ErrorKind kind, std::string_view param, fmt::string_view format, fmt::format_args args) {
  throw Error(fmt::vformat(format, args), kind, std::string(param));
}

void detail::abort_on_bug(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "millrace: internal error at %s:%d: expected %s. Please report this.\n", file, line, condition);
  std::abort();
}

}  // namespace millrace
