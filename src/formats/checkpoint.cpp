#include "formats/checkpoint.h"

#include "formats/folder_checkpoint.h"
#include "formats/gguf/gguf_checkpoint.h"

namespace millrace {

std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& path, int threads) {
  std::error_code ignored;
  return (std::filesystem::is_directory(path, ignored) ? open_folder_checkpoint : open_gguf_checkpoint)(path, threads);
}

}  // namespace millrace
