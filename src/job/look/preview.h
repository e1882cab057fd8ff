// A few rows as a table for a terminal.
#pragma once

#include <span>
#include <string>

namespace millrace {

std::string tabulate_preview(std::span<const std::string> json_lines);

}  // namespace millrace
