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
// Its param() is the cause, which names no path.
inline constexpr const char* kDiskFault = "disk_fault";

using ByteSink = std::function<void(std::string_view)>;

class File {
 public:
  // `flags` are as open(2) takes them. A file that this creates has no permission beyond `most_open`.
  File(const std::filesystem::path& path, int flags, std::filesystem::perms most_open = std::filesystem::perms::all);
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  static File standard_input();
  static File standard_output();
  static std::pair<File, File> pipe();  // The end that reads, and the one that writes.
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
  friend class StagedFile;

  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}

  int descriptor_;
  std::string name_;
};

// Occupies those of standard input, output and error that are closed. A file opened later would otherwise get such a
// descriptor, and with it the program's messages.
void reserve_standard_descriptors();

// For a file that is made from `inputs`: no more open than any of them, though its owner can read and write it. What is
// not a file or a folder, such as a pipe, sets no limit.
std::filesystem::perms common_perms(std::span<const std::filesystem::path> inputs);

// Makes the creation or renaming of `path` survive a power cut.
void sync_folder_of(const std::filesystem::path& path);

// Throws unless a file can be made beside `path`.
void require_writable_folder_of(const std::filesystem::path& path);

std::filesystem::path with_suffix(const std::filesystem::path& path, std::string_view suffix);

// Whether `path` is a pipe, a device or a descriptor such as /dev/stdout: written to in place, and never replaced.
bool is_stream(const std::filesystem::path& path);

// Whether both lead to one file, through any links. Neither need exist.
bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b);

}  // namespace millrace
