// Output that appears under its name whole or not at all.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace millrace {

// Work goes on inside the folder TARGET.unfinished. An error removes it; after a kill, the next run does.
class StagedOutput {
 public:
  explicit StagedOutput(const std::filesystem::path& target);  // Throws if it exists, unless as an empty folder.
  ~StagedOutput();
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;

  std::filesystem::path path() const { return staging_ / "partial"; }  // Where to make the file or folder.
  uint64_t commit();                                                   // Returns its size.

 private:
  void check_target_is_free() const;

  std::filesystem::path target_;
  std::filesystem::path staging_;
  int lock_ = -1;
};

// A new file. Every failure throws, naming it.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void append(std::string_view bytes);
  void write_at(uint64_t offset, std::string_view bytes);
  void sync();
  uint64_t size() const { return size_; }

 private:
  std::filesystem::path path_;
  int descriptor_;
  uint64_t size_ = 0;
};

void write_whole_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace millrace
