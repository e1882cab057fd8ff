// A folder's files by name, as a tokenizer is loaded from them.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/bytes.h"

namespace millrace::testing {

inline auto files_in(const std::filesystem::path& folder) {
  return [folder](const std::string& name) {
    return std::filesystem::exists(folder / name) ? std::optional(map_file(folder / name)) : std::nullopt;
  };
}

}  // namespace millrace::testing
