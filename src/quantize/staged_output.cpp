#include "quantize/staged_output.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/error.h"

namespace millrace {
namespace {

// Not every file system can sync a folder, and the files in it are synced already.
void sync_folder_entries(const std::filesystem::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

uint64_t size_on_disk(const std::filesystem::path& path) {
  if (!std::filesystem::is_directory(path)) return std::filesystem::file_size(path);
  uint64_t total = 0;
  for (const auto& entry : std::filesystem::directory_iterator(path)) total += size_on_disk(entry.path());
  return total;
}

}  // namespace

StagedOutput::StagedOutput(const std::filesystem::path& target)
    : target_((std::filesystem::absolute(target) / "").lexically_normal().parent_path()),
      staging_(target_.string() + ".unfinished") {
  check_target_is_free();
  std::error_code error;
  std::filesystem::create_directories(staging_, error);
  if (error) fail("cannot create {}: {}", staging_.string(), error.message());
  lock_ = open(staging_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (lock_ < 0) fail("cannot open {}: {}", staging_.string(), system_error_text());
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(lock_);
    fail("another process is writing {}", target_.string());
  }
  std::filesystem::remove_all(path(), error);
}

StagedOutput::~StagedOutput() {
  std::error_code ignored;
  std::filesystem::remove_all(path(), ignored);
  std::filesystem::remove(staging_, ignored);
  close(lock_);
}

void StagedOutput::check_target_is_free() const {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::symlink_status(target_, ignored);
  if (std::filesystem::exists(status) && !(is_directory(status) && std::filesystem::is_empty(target_, ignored))) {
    fail("{} exists: remove it or choose another --output", target_.string());
  }
}

uint64_t StagedOutput::commit() {
  const uint64_t size = size_on_disk(path());
  sync_folder_entries(path());
  check_target_is_free();
  rmdir(target_.c_str());
  std::error_code error;
  std::filesystem::rename(path(), target_, error);
  if (error) fail("cannot create {}: {}", target_.string(), error.message());
  sync_folder_entries(target_.parent_path());
  return size;
}

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail("cannot create {}: {}", path_.string(), system_error_text());
}

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::append(std::string_view bytes) { write_at(size_, bytes); }

void OutputFile::write_at(uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail("cannot write {}: {}", path_.string(), system_error_text());
    bytes.remove_prefix(written);
    offset += written;
  }
  size_ = std::max(size_, offset);
}

void OutputFile::sync() {
  if (fsync(descriptor_) != 0) fail("cannot write {}: {}", path_.string(), system_error_text());
}

void write_whole_file(const std::filesystem::path& path, std::string_view bytes) {
  OutputFile file(path);
  file.append(bytes);
  file.sync();
}

}  // namespace millrace
