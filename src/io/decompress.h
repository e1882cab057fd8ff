// Unpacking gzip and Zstandard files, which are known by their first bytes.
#pragma once

#include <filesystem>

#include "io/file.h"

namespace millrace {

// `file` itself if it is not compressed, or else a scratch file in `scratch_folder`.
File decompressed(File file, const std::filesystem::path& scratch_folder);

}  // namespace millrace
