// Checks on names that become paths in the cache. They come from the user or from a server, and are trusted from
// neither.
#pragma once

#include <string_view>

namespace millrace {

bool is_repo_name(std::string_view name);  // org/name

// A relative path that stays below the folder it is joined to.
bool is_contained_path(std::string_view path);

inline constexpr size_t kSha1Digits = 40;
inline constexpr size_t kSha256Digits = 64;
bool is_hash(std::string_view text, size_t digits);

}  // namespace millrace
