// The release number of this build.
#pragma once

#include <string_view>

namespace millrace {

std::string_view version();  // As in "0.1.0".

}  // namespace millrace
