// Checks that a command makes before it works, so that what it writes destroys nothing. `flag` names the path in
// messages, as in "--json".
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

namespace millrace {

// Throws if `written` is one of `read`, through any links, or lies in a folder among them. Empty paths are passed over.
void require_apart(const std::filesystem::path& written, std::string_view flag,
                   std::span<const std::filesystem::path> read);

// Throws unless a file can be written at `written`, and any that is there is empty or an earlier output of the same
// kind. `is_own` judges that from the file's first 64 KiB. Pipes and devices pass.
void require_own_kind(const std::filesystem::path& written, std::string_view flag,
                      const std::function<bool(std::string_view start)>& is_own);

// Whether a file that starts so is what `command` writes for --json.
bool is_result_file(std::string_view start, std::string_view command);

// PATH.saved, or PATH.saved2 and so on: the first that is free.
std::filesystem::path free_name_aside(const std::filesystem::path& path);

}  // namespace millrace
