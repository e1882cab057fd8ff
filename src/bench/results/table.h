// A sweep's cells as a table for people, a row at a time.
#pragma once

#include <string>

#include "base/json_fwd.h"

namespace millrace {

// What the cells of one loaded model share, and the columns' titles.
std::string table_heading(const Json& cell);

std::string table_row(const Json& cell);

}  // namespace millrace
