#include "base/bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <map>
#include <mutex>

#include "base/mapped_pages.h"

namespace millrace {
namespace {

struct LiveMappings {
  std::mutex mutex;
  std::map<void*, size_t> sizes;
};

// Shared with each mapping, which may outlive any static object.
std::shared_ptr<LiveMappings> live_mappings() {
  static const auto kMappings = std::make_shared<LiveMappings>();
  return kMappings;
}

Bytes read_to_end(int descriptor, const std::filesystem::path& path) {
  std::vector<char> contents;
  std::array<char, 65536> block{};
  for (;;) {
    const ssize_t count = read(descriptor, block.data(), block.size());
    if (count == 0) return Bytes(std::move(contents));
    if (count > 0) {
      contents.insert(contents.end(), block.begin(), block.begin() + count);
    } else if (errno != EINTR) {
      fail("cannot read {}: {}", path.string(), system_error_text());
    }
  }
}

}  // namespace

Bytes map_file(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail("cannot open {}: {}", path.string(), system_error_text());
  const std::unique_ptr<const int, void (*)(const int*)> closer(&descriptor, [](const int* open) { close(*open); });

  struct stat status{};
  if (fstat(descriptor, &status) != 0) fail("cannot read {}: {}", path.string(), system_error_text());
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return read_to_end(descriptor, path);

  const auto size = static_cast<size_t>(status.st_size);
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) fail("cannot map {}: {}", path.string(), system_error_text());
  std::shared_ptr<void> mapping(address, [size, live = live_mappings()](void* mapped) {
    const std::lock_guard lock(live->mutex);
    live->sizes.erase(mapped);
    munmap(mapped, size);
  });
  const std::lock_guard lock(live_mappings()->mutex);
  live_mappings()->sizes[address] = size;
  return {std::move(mapping), {static_cast<const std::byte*>(address), size}};
}

void release_mapped_pages() {
  const auto live = live_mappings();
  const std::lock_guard lock(live->mutex);
  for (const auto& [address, size] : live->sizes) madvise(address, size, MADV_DONTNEED);
}

}  // namespace millrace
