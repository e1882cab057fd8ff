// The prompts of a benchmark. No cell sees one that an earlier cell or a warm-up has put into a prefix cache.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>

#include "bench/load/load.h"
#include "bench/target/target.h"

namespace millrace {

// Gives a load's prompts, one a call.
using PromptSource = std::function<BenchPrompt()>;

// Random tokens of exactly the load's lengths. Sources with different keys have nothing in common.
PromptSource random_prompts(const Load& load, const TargetInfo& target, uint64_t key);

// The requests of an OpenAI batch file, or the conversations of a ShareGPT or Glaive file up to their last question.
class Dataset {
 public:
  explicit Dataset(const std::filesystem::path& path);
  ~Dataset();

  // Each source goes on where the last one stopped. At the end of the file it warns, and starts again.
  PromptSource prompts(int output_len);
  void rewind() { next_ = 0; }

 private:
  std::unique_ptr<Json> rows_;
  size_t next_ = 0;
};

}  // namespace millrace
