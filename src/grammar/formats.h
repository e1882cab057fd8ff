// The string formats that can be enforced.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace millrace::grammar {

// An anchored regular expression for the format's usual spellings. Empty for a format that any string meets, such as
// "password"; nothing for an unknown one.
std::optional<std::string> format_pattern(std::string_view format);

}  // namespace millrace::grammar
