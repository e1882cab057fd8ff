#include "io/staged_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <utility>

namespace millrace {

StagedFile::StagedFile(std::filesystem::path path)
    : path_(std::move(path)),
      staging_path_(with_suffix(path_, kStagingSuffix)),
      file_(staging_path_, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW) {}

StagedFile::~StagedFile() {
  if (!staging_path_.empty()) std::remove(staging_path_.c_str());
}

void StagedFile::append(std::string_view bytes) {
  constexpr size_t kBufferBytes = size_t{1} << 20;
  digester_.add(bytes);
  buffer_ += bytes;
  if (buffer_.size() < kBufferBytes) return;
  file_.append(buffer_);
  buffer_.clear();
}

Digest StagedFile::seal() {
  file_.append(std::exchange(buffer_, {}));
  file_.sync();
  return digester_.digest();
}

bool StagedFile::starts_with(const File& other) const { return file_.digest(other.size()) == other.digest(); }

void StagedFile::publish() {
  // Whoever restricted the old file meant that for the new one too. Not every file system has permissions.
  if (struct stat old{}; stat(path_.c_str(), &old) == 0) fchmod(file_.descriptor(), old.st_mode & 0777);
  if (std::rename(staging_path_.c_str(), path_.c_str()) != 0) file_.fail_to("rename");
  staging_path_.clear();
  sync_folder_of(path_);
}

}  // namespace millrace
