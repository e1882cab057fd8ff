// An open file whose every failure is an Error that names it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "io/digest.h"

namespace millrace {

// The Error::code of a failure of the system's calls, as against a fault in what a file holds.
inline constexpr const char* kDiskFault = "disk_fault";

class File {
 public:
  File(const std::filesystem::path& path, int flags);  // As open(2) takes them.
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  static File standard_input();
  // A file without a name, which vanishes with the process however that ends.
  static File scratch(const std::filesystem::path& folder);

  int descriptor() const { return descriptor_; }
  const std::string& name() const { return name_; }
  bool is_regular() const;
  uint64_t size() const;

  // Shorter than `size` only at the end of the file. Safe on any thread.
  std::string read(uint64_t offset, size_t size) const;
  size_t read_into(uint64_t offset, std::span<char> buffer) const;

  // Hands the bytes from `offset` on to `consume` in blocks. It returns how many it used, and gets the rest again
  // at the start of the next block. `last` is set for the one that ends the file.
  void read_blocks(uint64_t offset, const std::function<size_t(std::string_view block, bool last)>& consume) const;

  // Of the first `size` bytes, or of all.
  Digest digest(uint64_t size = UINT64_MAX) const;

  void append(std::string_view bytes);
  void truncate(uint64_t size);
  void sync() const;

  [[noreturn]] void fail_to(std::string_view action) const;  // Explains errno.

 private:
  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}

  int descriptor_;
  std::string name_;
};

// Makes the creation or renaming of `path` survive a power cut.
void sync_folder_of(const std::filesystem::path& path);

// Throws unless a file can be made beside `path`.
void require_writable_folder_of(const std::filesystem::path& path);

std::filesystem::path with_suffix(const std::filesystem::path& path, std::string_view suffix);

// Whether both lead to one file, through any links. Neither need exist.
bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b);

}  // namespace millrace
