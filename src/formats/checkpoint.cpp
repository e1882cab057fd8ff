#include "formats/checkpoint.h"

#include "formats/folder_checkpoint.h"
#include "formats/gguf/gguf_checkpoint.h"
#include "formats/stored_tensor.h"

namespace millrace {

TensorTable Checkpoint::tensors_of(const std::string& file) const { fail("this checkpoint has no {}", file); }

std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& path, int threads) {
  std::error_code ignored;
  return (std::filesystem::is_directory(path, ignored) ? open_folder_checkpoint : open_gguf_checkpoint)(path, threads);
}

}  // namespace millrace
