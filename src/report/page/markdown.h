// A report as GitHub's Markdown.
#pragma once

#include <filesystem>
#include <string>

#include "report/page/document.h"

namespace millrace::report {

// Charts are linked as files in `chart_folder`. If that is empty they are left out: the tables hold their figures.
std::string to_markdown(const Document& document, const std::filesystem::path& chart_folder);

}  // namespace millrace::report
