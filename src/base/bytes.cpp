#include "base/bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace millrace {
namespace {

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
  std::shared_ptr<void> mapping(address, [size](void* mapped) { munmap(mapped, size); });
  return {std::move(mapping), {static_cast<const std::byte*>(address), size}};
}

}  // namespace millrace
