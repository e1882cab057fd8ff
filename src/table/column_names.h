// Finding a column by the name that a user typed.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace millrace {

// The columns called exactly `name`, or else those whose folded names are the same.
std::vector<size_t> matching_columns(std::span<const std::string> columns, std::string_view name);

// The one such column. Otherwise throws an Error that lists the columns, and quotes `user`: what asked for it.
size_t find_column(std::span<const std::string> columns, std::string_view name, std::string_view user);

}  // namespace millrace
