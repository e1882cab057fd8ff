// The JSON type's name, for headers. Objects keep their key order: schemas and templates depend on it.
#pragma once

#include <nlohmann/json_fwd.hpp>

namespace millrace {
using Json = nlohmann::ordered_json;
}
