// A report as one page that loads nothing and runs no script.
#pragma once

#include <string>

#include "report/page/document.h"

namespace millrace::report {

std::string to_html(const Document& document);

}  // namespace millrace::report
