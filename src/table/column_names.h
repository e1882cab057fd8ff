// Finding a column by the name that a user typed.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace millrace {

std::string_view trim_spaces(std::string_view text);

std::u32string fold_case(std::string_view text);

// In lower case and without spaces, hyphens or underscores: "Ticket Text" and "ticket_text" are one name.
std::u32string fold_name(std::string_view name);

// The same, but a hyphen counts unless it joins two words: -2, A- and 1-2 are not 2, A and 12.
std::u32string fold_label(std::string_view label);

// The columns called exactly `name`, or else those whose folded names are the same.
std::vector<size_t> matching_columns(std::span<const std::string> columns, std::string_view name);

// The one such column. Otherwise throws an Error that lists the columns, and quotes `user`: what asked for it.
size_t find_column(std::span<const std::string> columns, std::string_view name, std::string_view user);

}  // namespace millrace
