#include "plan/answer/run_line.h"

#include <fmt/format.h>

#include <vector>

#include "base/thread_pool.h"
#include "base/wording.h"

namespace millrace {
namespace {

// tickets.csv.gz gives tickets.out.csv, in the current folder.
std::string output_for(const JobSpec& job, bool is_shard) {
  std::filesystem::path name = job.output;
  if (name.empty()) {
    name = job.input.paths.empty() || job.input.paths.size() > 1 || !is_regular_file(job.input.paths.front())
               ? "results.jsonl"
               : job.input.paths.front().filename();
    if (name.extension() == ".gz" || name.extension() == ".zst") name = name.stem();
    const bool is_delimited = job.is_table() && (name.extension() == ".csv" || name.extension() == ".tsv");
    const std::string extension = is_delimited ? name.extension().string() : ".jsonl";
    if (!job.input.paths.empty()) name.replace_extension(".out" + extension);
  }
  if (is_shard) name.replace_extension(".0" + name.extension().string());
  return name.string();
}

}  // namespace

std::string run_line(const PlanQuestion& question, const EngineOptions& engine, const Hardware& hardware,
                     const PlanOption& option) {
  const JobSpec& job = question.job;
  const int64_t cards = option.cards_needed.value_or(1);
  std::vector<std::string> words = {option.needs_other_checkpoint ? "ITS_" + option.quantization + "_CHECKPOINT"
                                                                  : option.run_name};
  for (const std::filesystem::path& input :
       job.input.paths.empty() ? std::vector<std::filesystem::path>{"requests.jsonl"} : job.input.paths)
    words.insert(words.end(), {"-i", input.string()});
  words.insert(words.end(), {"-o", output_for(job, cards > 1)});
  words.insert(words.end(), question.run_arguments.begin(), question.run_arguments.end());
  const auto add = [&](const char* flag, std::string value) {
    words.emplace_back(flag);
    words.push_back(std::move(value));
  };
  if (engine.device == "auto") add("--device", hardware.is_gpu ? "cuda" : "cpu");
  if (!engine.quantization.empty() && !option.needs_other_checkpoint) add("--quantization", engine.quantization);
  if (engine.fp8_cache) add("--kv-cache-dtype", "fp8");
  if (!hardware.is_gpu && engine.threads == 0 && hardware.threads != default_thread_count()) {
    add("--threads", std::to_string(hardware.threads));
  }
  if (option.price_per_hour) add("--price-per-hour", fmt::format("{}", *option.price_per_hour));
  if (cards > 1) add("--shard", fmt::format("0/{}", cards));

  std::string line = "millrace run";
  for (const std::string& word : words) line += " " + shell_word(word);
  return line;
}

}  // namespace millrace
