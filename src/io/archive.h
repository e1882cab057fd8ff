// Packed files, through libarchive: gzip and Zstandard streams, and zip and tar archives.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "io/file.h"

namespace millrace {

// `file` itself, or a scratch file with its contents if it is gzip or Zstandard.
File decompressed(File file, const std::filesystem::path& scratch_folder);

// Calls `choose` with the name of each regular file in a zip or tar archive, and gives the file's bytes to the sink
// that it returns, if any. Throws once those come to more than `most_bytes`, or say that they will.
void read_archive(const File& archive, uint64_t most_bytes,
                  const std::function<ByteSink(const std::string& name)>& choose);

struct ZipEntry {
  std::string name;
  std::string head;
  const File* body = nullptr;  // Between the other two.
  std::string tail;
};

// The same entries give the same bytes.
void write_zip(std::span<const ZipEntry> entries, const ByteSink& sink);

}  // namespace millrace
