// Saves a system call for each of many small reads that lie close together, in a file that is not meant to change.
#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include "io/file.h"

namespace millrace {

// One for each file. Every thread keeps the last block that it read through any of them.
class ReadAhead {
 public:
  static constexpr size_t kBytes = 4096;

  // The result is valid until this thread's next call.
  std::string_view read(const File& file, uint64_t offset, size_t size) const {
    thread_local Block block;
    if (block.owner != id_ || offset < block.offset || offset + size > block.offset + block.bytes.size())
      block = {id_, offset, file.read(offset, std::max(size, kBytes))};
    return std::string_view(block.bytes).substr(offset - block.offset, size);
  }

 private:
  struct Block {
    uint64_t owner = 0;
    uint64_t offset = 0;
    std::string bytes;
  };

  static inline std::atomic<uint64_t> last_id_ = 0;
  const uint64_t id_ = ++last_id_;
};

}  // namespace millrace
