// Figures as people write them, and arguments as a shell reads them.
#pragma once

#include <string>

namespace millrace {

std::string format_figure(double value);  // Three digits, or the whole number: "0.0231", "4.50", "8", "33,120".

std::string shell_word(const std::string& text);  // Quoted, if it has to be.

}  // namespace millrace
