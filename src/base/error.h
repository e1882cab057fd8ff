// The one error type, for everything that a user can cause, and the check for what only a bug can cause.
#pragma once

#include <fmt/base.h>

#include <stdexcept>
#include <string>
#include <string_view>

namespace millrace {

enum class ErrorKind {
  failure,          // Cannot start or go on: exit code 1, HTTP 500.
  usage,            // Wrong flags: exit code 2.
  invalid_request,  // One request or row is wrong and fails alone: HTTP 400.
};

// The message names the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, ErrorKind kind = ErrorKind::failure, std::string param = {},
                 std::string code = {});

  ErrorKind kind() const { return kind_; }
  const std::string& param() const { return param_; }  // The request's field at fault, if any.
  const std::string& code() const { return code_; }    // For programs, as in "context_length_exceeded".

 private:
  ErrorKind kind_;
  std::string param_;
  std::string code_;
};

namespace detail {
[[noreturn]] void throw_error(ErrorKind kind, std::string_view param, fmt::string_view format, fmt::format_args args);
[[noreturn]] void abort_on_bug(const char* condition, const char* file, int line);
}  // namespace detail

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  detail::throw_error(ErrorKind::failure, {}, format.str, fmt::make_format_args(args...));
}

template <typename... Args>
[[noreturn]] void fail_usage(fmt::format_string<Args...> format, Args&&... args) {
  detail::throw_error(ErrorKind::usage, {}, format.str, fmt::make_format_args(args...));
}

template <typename... Args>
[[noreturn]] void fail_request(std::string_view param, fmt::format_string<Args...> format, Args&&... args) {
  detail::throw_error(ErrorKind::invalid_request, param, format.str, fmt::make_format_args(args...));
}

// The text of the current `errno`.
std::string system_error_text();

}  // namespace millrace

// Aborts on a broken invariant, in every build type.
#define MILLRACE_CHECK(condition) \
  ((condition) ? static_cast<void>(0) : ::millrace::detail::abort_on_bug(#condition, __FILE__, __LINE__))
