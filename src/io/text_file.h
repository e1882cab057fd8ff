// A user's file as seekable bytes or as UTF-8, however it was packed or piped.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "io/file.h"

namespace millrace {

inline constexpr std::string_view kEncodingAdvice =
    "Save the file as UTF-8, or name its encoding, as in --encoding windows-1252 (or windows-1251, gbk, shift_jis, "
    "utf-16le)";

struct UserFile {
  File file;         // The original where that will do, or else a scratch copy.
  std::string name;  // For messages.
  uint64_t start = 0;
};

// `path` may be "-".
UserFile open_user_file(const std::filesystem::path& path, const std::filesystem::path& scratch_folder);

// The encoding is that of a byte order mark, or else `encoding`, or else UTF-8, whose invalid bytes are left in place.
// UserFile::start is then past the mark. Throws for a format that is known not to be text.
UserFile as_utf8(UserFile text, const std::string& encoding, const std::filesystem::path& scratch_folder);

// The whole of a small file such as a prompt, with LF line ends and without those at its end.
std::string read_small_text_file(const std::filesystem::path& path);

std::string with_lf_line_ends(std::string_view text);

}  // namespace millrace
