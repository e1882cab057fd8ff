#include "io/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <utility>

#include "base/error.h"

namespace millrace {
namespace {

constexpr size_t kFileBlockBytes = size_t{1} << 20;

[[noreturn]] void fail_on_disk(std::string_view attempt, std::string_view advice = "") {
  const std::string cause = system_error_text();
  throw Error(fmt::format("cannot {}: {}{}", attempt, cause, advice), ErrorKind::failure, cause, kDiskFault);
}

struct stat status_of(const File& file) {
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0) file.fail_to("examine");
  return status;
}

}  // namespace

File::File(const std::filesystem::path& path, int flags, std::filesystem::perms most_open)
    : descriptor_(-1), name_(path.string()) {
  descriptor_ = open(path.c_str(), flags | O_CLOEXEC, 0666 & static_cast<mode_t>(most_open));
  if (descriptor_ < 0) fail_to("open");
}

File::File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(name_, other.name_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

File File::standard_input() {
  File file(-1, "standard input");
  file.descriptor_ = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
  if (file.descriptor_ < 0) file.fail_to("open");
  return file;
}

File File::standard_output() {
  File file(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "standard output");
  if (file.descriptor_ < 0) file.fail_to("open");
  return file;
}

std::pair<File, File> File::pipe() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail("cannot make a pipe: {}", system_error_text());
  return {File(ends[0], "a pipe"), File(ends[1], "a pipe")};
}

File File::scratch(const std::filesystem::path& folder) {
  File file(-1, "a temporary file in " + folder.string());
  std::string path = (folder / ".millrace-XXXXXX").string();
  file.descriptor_ = mkostemp(path.data(), O_CLOEXEC);
  if (file.descriptor_ < 0) file.fail_to("create");
  unlink(path.c_str());
  return file;
}

bool File::is_regular() const { return S_ISREG(status_of(*this).st_mode); }

uint64_t File::size() const { return status_of(*this).st_size; }

std::string File::read(uint64_t offset, size_t size) const {
  std::string bytes(size, '\0');
  bytes.resize(read_into(offset, bytes));
  return bytes;
}

size_t File::read_into(uint64_t offset, std::span<char> buffer) const {
  size_t filled = 0;
  while (filled < buffer.size()) {
    const ssize_t count =
        pread(descriptor_, &buffer[filled], buffer.size() - filled, static_cast<off_t>(offset + filled));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_to("read");
    filled += std::max<ssize_t>(count, 0);
  }
  return filled;
}

void File::read_blocks(uint64_t offset, const std::function<size_t(std::string_view, bool)>& consume) const {
  const uint64_t end = size();
  while (offset < end) {
    const size_t wanted = std::min<uint64_t>(kFileBlockBytes, end - offset);
    const std::string block = read(offset, wanted);
    if (block.size() < wanted) fail("{} changed while it was being read", name_);
    const size_t used = consume(block, offset + wanted == end);
    MILLRACE_CHECK(used > 0);
    offset += used;
  }
}

Digest File::digest(uint64_t size) const {
  Digester digester;
  size = std::min(size, this->size());
  for (uint64_t offset = 0; offset < size; offset += kFileBlockBytes) {
    digester.add(read(offset, std::min<uint64_t>(kFileBlockBytes, size - offset)));
  }
  return digester.digest();
}

void File::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_to("write to");
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void File::truncate(uint64_t size) {
  if (ftruncate(descriptor_, static_cast<off_t>(size)) != 0) fail_to("shorten");
}

void File::sync() const {
  if (fdatasync(descriptor_) != 0) fail_to("write to");
}

void File::fail_to(std::string_view action) const {
  const bool is_full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
  fail_on_disk(fmt::format("{} {}", action, name_),
               is_full ? ". Make room on the disk, then run the same command again: finished rows are kept" : "");
}

void reserve_standard_descriptors() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // Opened the wrong way round, input and output still fail when used. open(2) gives the lowest free descriptor.
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", descriptor == STDOUT_FILENO ? O_RDONLY : O_WRONLY);
  }
}

std::filesystem::perms common_perms(std::span<const std::filesystem::path> inputs) {
  using std::filesystem::perms;
  perms common = perms::all;
  for (const std::filesystem::path& input : inputs) {
    std::error_code absent;
    const std::filesystem::file_status status = std::filesystem::status(input, absent);
    if (is_regular_file(status) || is_directory(status)) common &= status.permissions();
  }
  return common | perms::owner_read | perms::owner_write;
}

void sync_folder_of(const std::filesystem::path& path) {
  const File folder(std::filesystem::absolute(path).parent_path(), O_RDONLY | O_DIRECTORY);
  // Some network file systems cannot sync a folder.
  if (fsync(folder.descriptor()) != 0 && errno != EINVAL && errno != ENOTSUP) folder.fail_to("write to");
}

void require_writable_folder_of(const std::filesystem::path& path) {
  if (access(std::filesystem::absolute(path).parent_path().c_str(), W_OK) != 0) {
    fail_on_disk("write to the folder of " + path.string());
  }
}

std::filesystem::path with_suffix(const std::filesystem::path& path, std::string_view suffix) {
  return std::filesystem::path(path) += suffix;
}

bool is_stream(const std::filesystem::path& path) {
  std::error_code absent;
  return is_other(path, absent) || path == "/dev/stdout" || path == "/dev/stderr" || path.parent_path() == "/dev/fd";
}

bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  std::error_code absent;
  if (std::filesystem::equivalent(a, b, absent)) return true;
  const auto first = std::filesystem::weakly_canonical(std::filesystem::absolute(a), absent);
  return !absent && first == std::filesystem::weakly_canonical(std::filesystem::absolute(b), absent);
}

}  // namespace millrace
