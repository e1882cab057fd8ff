// An evaluation's result file as tables for people.
#pragma once

#include <string>

#include "base/json_fwd.h"

namespace millrace::eval {

std::string describe_results(const Json& document);

}  // namespace millrace::eval
