#include "io/staged_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <random>
#include <utility>

namespace millrace {
namespace {

std::filesystem::path unused_name_beside(const std::filesystem::path& path) {
  std::random_device random;
  return path.parent_path() / fmt::format(".millrace-{:08x}{:08x}", random(), random());
}

}  // namespace

StagedFile::StagedFile(std::filesystem::path path, std::filesystem::perms most_open)
    : path_(std::move(path)), file_(-1, path_.string()) {
  const mode_t mode = 0666 & static_cast<mode_t>(most_open & common_perms({&path_, 1}));
  const std::filesystem::path folder = std::filesystem::absolute(path_).parent_path();
  file_.descriptor_ = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  if (file_.descriptor_ < 0) {  // Network file systems have no nameless files.
    staging_path_ = unused_name_beside(path_);
    file_.descriptor_ = open(staging_path_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
  }
  if (file_.descriptor_ < 0) file_.fail_to("create");
}

StagedFile::~StagedFile() {
  if (!staging_path_.empty()) std::remove(staging_path_.c_str());
}

void StagedFile::append(std::string_view bytes) {
  constexpr size_t kBufferBytes = size_t{1} << 20;
  digester_.add(bytes);
  if (buffer_.size() + bytes.size() < kBufferBytes) {
    buffer_ += bytes;
    return;
  }
  file_.append(buffer_);
  file_.append(bytes);
  buffer_.clear();
  sync_file_range(file_.descriptor(), 0, 0, SYNC_FILE_RANGE_WRITE);  // A hint, so that `seal` has less to wait for.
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
  if (staging_path_.empty()) {
    // A link cannot replace a file, so it takes two steps.
    const std::string nameless = fmt::format("/proc/self/fd/{}", file_.descriptor());
    staging_path_ = unused_name_beside(path_);
    if (linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, staging_path_.c_str(), AT_SYMLINK_FOLLOW) != 0)
      file_.fail_to("create");
  }
  if (std::rename(staging_path_.c_str(), path_.c_str()) != 0) file_.fail_to("replace");
  staging_path_.clear();
  sync_folder_of(path_);
}

void write_whole_file(const std::filesystem::path& path, std::string_view bytes, std::filesystem::perms most_open) {
  if (is_stream(path)) return File(path, O_WRONLY | O_APPEND).append(bytes);
  StagedFile file(is_symlink(path) ? weakly_canonical(path.parent_path() / read_symlink(path)) : path, most_open);
  file.append(bytes);
  file.seal();
  file.publish();
}

}  // namespace millrace
