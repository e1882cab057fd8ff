// Looking into a folder, with failures reported as Error.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace millrace {

bool file_exists(const std::filesystem::path& path);
std::vector<std::string> file_names(const std::filesystem::path& folder);  // Sorted.

}  // namespace millrace
