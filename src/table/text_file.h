// A user's text file as seekable UTF-8, however it was saved, packed or piped.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "io/file.h"

namespace millrace {

struct TextFile {
  File file;                    // The original where that is plain UTF-8, or else a scratch copy.
  uint64_t start = 0;           // Past a byte order mark.
  std::string name;             // For messages.
  std::optional<File> parquet;  // If the source is Parquet: `file` then holds its rows as JSON Lines.
  std::optional<File> source;   // Otherwise, if it is a regular file: as it lies on the disk,
  uint64_t source_bytes = 0;    // and its size when it was opened.
};

// `path` may be "-". An empty `encoding` is found from the bytes: UTF-8, UTF-16, UTF-32 or Windows-1252. A file that
// is mostly UTF-8 keeps its invalid bytes, for the rows that hold them to fail alone.
TextFile open_text_file(const std::filesystem::path& path, const std::string& encoding,
                        const std::filesystem::path& scratch_folder);

// The whole of a small file such as a prompt, with LF line ends and without those at its end.
std::string read_small_text_file(const std::filesystem::path& path);

std::string with_lf_line_ends(std::string_view text);

}  // namespace millrace
