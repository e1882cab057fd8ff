// A file that appears whole or not at all: it is written as PATH.partial and renamed.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "io/file.h"

namespace millrace {

inline constexpr std::string_view kStagingSuffix = ".partial";

class StagedFile {
 public:
  explicit StagedFile(std::filesystem::path path);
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
  std::filesystem::path staging_path_;
  File file_;
  std::string buffer_;
  Digester digester_;
};

}  // namespace millrace
