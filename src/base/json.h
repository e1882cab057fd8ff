// Reading and writing JSON. Use these rather than Json::parse and Json::dump: they bound nesting, stay linear on
// wide objects, throw Error, and keep the library's parser out of every other file's compile time.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/json_fwd.h"

namespace millrace {

inline constexpr int kMaxJsonDepth = 128;

// `what` names the source in messages, which quote no value. A key that an object repeats is an error, and is named.
// Looking a key up takes linear time, so iterate over large objects.
Json parse_json(std::string_view text, std::string_view what, ErrorKind kind = ErrorKind::failure);

// Skips a UTF-8 byte order mark.
Json read_json_file(const std::filesystem::path& path);

// One line, or indented by `indent` spaces. Invalid UTF-8 becomes U+FFFD.
std::string dump_json(const Json& value, int indent = -1);

}  // namespace millrace
