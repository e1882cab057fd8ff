// The files that a user's paths stand for.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "table/row_source.h"

namespace millrace {

struct InputFile {
  std::filesystem::path path;
  std::vector<std::pair<std::string, std::string>> partition;  // From folders such as year=2026, below the one given.
};

// A folder is all that lies in and below it, and a pattern all that it matches, in sorted order. Names that start with
// a dot, an underscore or ~$ are left out there: programs keep their own notes in such files.
std::vector<InputFile> list_input_files(const InputOptions& options);

// Whether a file at `path` would be one of them.
bool would_be_input(const std::filesystem::path& path, const InputOptions& options);

std::u32string inner_extension(const std::filesystem::path& path);  // Under any .gz or .zst, in lower case.

}  // namespace millrace
