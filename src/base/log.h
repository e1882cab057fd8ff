// Lines for the user on standard error. Rows' text never goes here.
#pragma once

#include <fmt/base.h>

namespace millrace {

namespace detail {
void write_log(fmt::string_view prefix, fmt::string_view format, fmt::format_args args);
}

template <typename... Args>
void log_info(fmt::format_string<Args...> format, Args&&... args) {
  detail::write_log("", format.str, fmt::make_format_args(args...));
}

template <typename... Args>
void log_warning(fmt::format_string<Args...> format, Args&&... args) {
  detail::write_log("warning: ", format.str, fmt::make_format_args(args...));
}

}  // namespace millrace
