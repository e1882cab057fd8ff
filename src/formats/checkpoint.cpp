#include "formats/checkpoint.h"

#include "formats/folder_checkpoint.h"

namespace millrace {

std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& path, int threads) {
  return open_folder_checkpoint(path, threads);
}

}  // namespace millrace
