#include "plan/answer/run_line.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <vector>

#include "base/thread_pool.h"
#include "base/wording.h"
#include "model/quantization_plan.h"

namespace millrace {
namespace {

// tickets.csv.gz gives tickets.out.csv, in the current folder.
std::filesystem::path output_for(const JobSpec& job) {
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
  return name;
}

// The input and the output. A sample has files of its own, unless --limit or --sample drew it.
std::vector<std::string> file_arguments(const PlanQuestion& question, bool is_shard) {
  const JobSpec& job = question.job;
  std::filesystem::path output = output_for(job);
  std::vector<std::filesystem::path> inputs = job.input.paths;
  if (inputs.empty()) inputs = {"requests.jsonl"};
  const bool is_apart = question.rows && !job.selection.limit && !job.selection.sample;
  if (is_apart) {
    inputs = {"ALL_ROWS" + inputs.front().extension().string()};
    output = "ALL_ROWS.out" + output.extension().string();
  }
  if (is_shard) output.replace_extension(".0" + output.extension().string());
  std::vector<std::string> words;
  for (const std::filesystem::path& input : inputs) words.insert(words.end(), {"-i", input.string()});
  words.insert(words.end(), {"-o", output.string()});
  if (!job.journal.empty() && !is_apart && !is_shard) words.insert(words.end(), {"--journal", job.journal.string()});
  return words;
}

// The cheapest option of each model. Of many, a few from across the range of costs.
std::vector<const PlanOption*> worth_scoring(const PlanAnswer& answer) {
  constexpr size_t kMostModels = 4;
  std::vector<const PlanOption*> all;
  std::set<std::string> models;
  for (const PlanOption& option : answer.options) {
    const bool is_settled = option.has_evidence && !answer.evidence.best.empty();
    if (option.obstacles.empty() && !is_settled && models.insert(option.model).second) all.push_back(&option);
  }
  if (all.size() <= kMostModels) return all;
  std::vector<const PlanOption*> few(kMostModels);
  for (size_t i = 0; i < kMostModels; ++i) few[i] = all[i * all.size() / kMostModels];
  return few;
}

std::string command_line(const char* command, const std::vector<std::string>& words) {
  std::string line = fmt::format("millrace {}", command);
  for (const std::string& word : words) line += " " + shell_word(word);
  return line;
}

}  // namespace

std::string run_line(const PlanQuestion& question, const EngineOptions& engine, const Hardware& hardware,
                     const PlanOption& option) {
  const int64_t cards = option.cards_needed.value_or(1);
  std::vector<std::string> words;
  if (!question.job_sets_model)
    words.push_back(option.needs_other_checkpoint ? "ITS_" + option.quantization + "_CHECKPOINT" : option.run_name);
  std::ranges::move(file_arguments(question, cards > 1), std::back_inserter(words));
  words.insert(words.end(), question.run_arguments.begin(), question.run_arguments.end());
  const auto add = [&](const char* flag, std::string value) {
    words.emplace_back(flag);
    words.push_back(std::move(value));
  };
  if (engine.device == "auto") add("--device", hardware.is_gpu ? "cuda" : "cpu");
  if (!engine.quantization.empty() && !option.needs_other_checkpoint && !question.job_sets_format)
    add("--quantization", engine.quantization);
  if (engine.fp8_cache && !question.job_sets_cache) add("--kv-cache-dtype", "fp8");
  if (!hardware.is_gpu && engine.threads == 0 && hardware.threads != default_thread_count()) {
    add("--threads", std::to_string(hardware.threads));
  }
  if (option.price_per_hour) add("--price-per-hour", fmt::format("{}", *option.price_per_hour));
  if (cards > 1) add("--shard", fmt::format("0/{}", cards));
  return command_line("run", words);
}

std::string eval_line(const PlanQuestion& question, const PlanAnswer& answer) {
  const JobSpec& job = question.job;
  const auto embeds = [](const ColumnSpec& column) { return column.question.wanted == Wanted::vector; };
  if (job.is_table() && std::ranges::all_of(job.columns, embeds)) return "";
  const std::vector<const PlanOption*> options = worth_scoring(answer);
  std::vector<std::string> words;
  std::set<std::string> formats = {"none"};  // To show what quantising loses.
  std::set<std::string> caches;
  for (const PlanOption* option : options) {
    if (!question.job_sets_model) words.push_back(option->run_name);
    const std::string format = FormatLabel::parse(option->quantization).weights;
    const bool is_made = !option->needs_other_checkpoint && format != option->job.stages[0].model->stored;
    formats.insert(is_made ? format : "none");
    caches.insert(option->fp8_cache ? "fp8" : "auto");
  }
  words.insert(words.end(), {"-i", "LABELLED_ROWS.csv"});
  if (job.is_table()) {
    words.insert(words.end(), question.eval_arguments.begin(), question.eval_arguments.end());
  } else {
    words.insert(words.end(), {"--prompt", "@PROMPT.txt"});
  }
  // A job file's columns are held against the input's of the same names.
  if (!job.is_table() || (job.columns[0].name.empty() && job.columns[0].gold.empty()))
    words.insert(words.end(), {"--gold", "COLUMN"});
  if (!question.job_sets_format && formats.size() > 1)
    words.insert(words.end(), {"--quantization", fmt::format("{}", fmt::join(formats, ","))});
  if (!question.job_sets_cache && caches.contains("fp8"))
    words.insert(words.end(), {"--kv-cache-dtype", fmt::format("{}", fmt::join(caches, ","))});
  words.insert(words.end(), {"--json", "evals.json"});
  return options.empty() ? "" : command_line("eval", words);
}

}  // namespace millrace
