// How far a mistyped name is from a known one.
#pragma once

#include <cstddef>
#include <string_view>

namespace millrace {

// The fewest insertions, deletions and replacements of bytes that turn one into the other.
size_t edit_distance(std::string_view a, std::string_view b);

}  // namespace millrace
