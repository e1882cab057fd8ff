// A file that appears whole or not at all: it is written without a name, and gets one once it is on the disk.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "io/file.h"

namespace millrace {

class StagedFile {
 public:
  // The result has the mode of the file that it replaces or, if it is new, no permission beyond `most_open`.
  explicit StagedFile(std::filesystem::path path, std::filesystem::perms most_open = std::filesystem::perms::all);
  ~StagedFile();  // Removes what was not published.

  const std::filesystem::path& path() const { return path_; }

  void append(std::string_view bytes);

  // Puts all that was appended on the disk, and returns its digest.
  Digest seal();

  // After seal(): whether `other` holds nothing but the start of this file.
  bool starts_with(const File& other) const;

  bool empty() const { return buffer_.empty() && file_.size() == 0; }
  void publish();

 private:
  std::filesystem::path path_;
  std::filesystem::path staging_path_;  // Empty while the file has no name.
  File file_;
  std::string buffer_;
  Digester digester_;
};

// Replaces the file that `path` leads to, through any link, in one step. A pipe or a device is simply written to.
void write_whole_file(const std::filesystem::path& path, std::string_view bytes,
                      std::filesystem::perms most_open = std::filesystem::perms::all);

}  // namespace millrace
