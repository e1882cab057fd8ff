// Comparing names as people type them.
#pragma once

#include <string>
#include <string_view>

namespace millrace {

std::string_view trim_spaces(std::string_view text);

std::u32string fold_case(std::string_view text);

// In lower case and without spaces, hyphens or underscores: "Ticket Text" and "ticket_text" are one name.
std::u32string fold_name(std::string_view name);

// The same, but a hyphen counts unless it joins two words: -2, A- and 1-2 are not 2, A and 12.
std::u32string fold_label(std::string_view label);

}  // namespace millrace
