#include "formats/folder.h"

#include <algorithm>

#include "base/error.h"

namespace millrace {

bool file_exists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

std::vector<std::string> file_names(const std::filesystem::path& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error) fail("cannot list {}: {}", folder.string(), error.message());
  std::ranges::sort(names);
  return names;
}

}  // namespace millrace
