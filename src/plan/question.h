// What a user asks of `millrace plan`, and what it answers.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "catalogue/catalogue.h"
#include "job/look/job_shape.h"
#include "job/spec.h"
#include "plan/cost/hardware.h"

namespace millrace {

struct Constraints {
  std::optional<double> deadline_seconds;
  int max_cards = 1;
  std::optional<double> budget;
  std::map<std::string, double> min_scores;  // By task.
  bool permissive_license = false;
};

// An empty list stands for all that are usual.
struct PlanQuestion {
  std::vector<std::string> models;
  std::vector<std::string> cards;
  std::vector<std::string> quantizations;
  std::vector<std::string> cache_dtypes;
  std::map<std::string, double> prices;  // By card; the empty name is for every other.
  Constraints constraints;
  std::vector<std::filesystem::path> results;

  // The engine's settings and, if `job.input` is set, the real job. Otherwise the lengths below describe it.
  JobSpec job;
  int64_t num_prompts = 100'000;
  int input_len = 128;
  int shared_prefix_len = 0;
  std::optional<int> output_len;

  std::vector<std::string> run_arguments;  // The user's flags that `millrace run` takes too.
};

struct Estimate {
  double value = 0;
  double low = 0;
  double high = 0;
  bool is_measured = false;

  Estimate times(double factor) const { return {value * factor, low * factor, high * factor, is_measured}; }
  Estimate inverse() const { return {1 / value, 1 / high, 1 / low, is_measured}; }
};

struct OptionScore {
  double value = 0;
  std::string source;
  bool is_measured = false;
  bool is_of_this_format = false;  // Otherwise it is the 16-bit model's.
};

// A constraint that an option misses.
struct Obstacle {
  std::string constraint;  // support, context, memory, license, min_score, deadline or budget
  std::string reason;
};

// The job as one model sees it.
struct ModelJob {
  JobShape shape;
  bool is_tokenized = true;  // False for a real job whose tokens were estimated from its text.
  int64_t unusable_rows = 0;
  int64_t too_long_rows = 0;  // Of those,
  int64_t forgone_rows = 0;   // and how many fewer are too long for the best of the other models.
};

struct PlanOption {
  std::string model;
  std::string run_name;
  std::string card;
  std::string quantization;
  bool fp8_cache = false;
  bool is_lossy = false;  // It quantises the weights or the cache of the checkpoint.
  bool needs_other_checkpoint = false;
  std::optional<License> license;
  std::map<std::string, OptionScore> scores;
  ModelJob job;

  bool fits = false;
  uint64_t weights_bytes = 0;
  uint64_t working_bytes = 0;
  uint64_t cache_bytes = 0;
  uint64_t kv_bytes_per_token = 0;
  uint64_t kv_bytes_per_sequence = 0;
  int64_t max_sequences = 0;
  int max_model_len = 0;

  // If it fits:
  Estimate hours;         // On one card.
  Estimate billed_hours;  // On all of `cards`. Small shards fill their batches less well, so it can be far more.
  int64_t cards = 1;      // `cards_needed`, if so many are allowed.
  Estimate single_stream_tokens_per_s;
  std::optional<int64_t> cards_needed = 1;  // None if no number of them meets the deadline.

  std::optional<double> price_per_hour;
  std::string price_tier;  // The catalogue's, or "given".
  std::string price_date;

  std::vector<Obstacle> obstacles;
  std::string command;

  double output_tokens() const { return static_cast<double>(job.shape.sequences) * job.shape.output_len; }
  double all_tokens() const { return output_tokens() + static_cast<double>(job.shape.sequences) * job.shape.input_len; }
  Estimate output_tokens_per_s() const { return hours.inverse().times(output_tokens() / 3600); }
  Estimate elapsed_hours() const { return billed_hours.times(1 / static_cast<double>(cards)); }
  std::optional<Estimate> cost() const {
    return fits && price_per_hour ? std::optional(billed_hours.times(*price_per_hour)) : std::nullopt;
  }
};

struct PlanAnswer {
  std::vector<PlanOption> options;  // Best first.
  std::vector<Hardware> devices;
  std::vector<std::string> assumptions;  // About the job, as sentences.
};

}  // namespace millrace
