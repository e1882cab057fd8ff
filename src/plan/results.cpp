#include "plan/results.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>
#include <set>

#include "base/json.h"
#include "base/log.h"
#include "catalogue/fields.h"
#include "formats/stored_tensor.h"
#include "model/quantization_plan.h"
#include "scheduler/sequence.h"

namespace millrace {
namespace {

int whole_number(const DataFields& fields, const char* key, int least) {
  if (least == 0 && !fields.has(key)) return 0;
  const double value = fields.amount(key);
  if (value < least || value > 1 << 30 || value != std::floor(value)) {
    fail("\"{}\" of {} must be a whole number from {} to 2^30", key, fields.what(), least);
  }
  return static_cast<int>(value);
}

std::string text_or(const DataFields& fields, const char* key, const std::string& fallback) {
  return fields.has(key) ? fields.text(key) : fallback;
}

bool has_random_weights(const DataFields& fields) {
  return fields.has("random_weights") && fields.flag("random_weights");
}

bool has_fp8_cache(const DataFields& fields) { return text_or(fields, "kv_cache_dtype", "").starts_with("fp8"); }

bool ran_deterministically(const DataFields& file) {
  if (!file.has("settings")) return false;
  return std::ranges::any_of(
      DataFields(file.object("settings"), file.what()).entries("models"),
      [](const DataFields& model) { return model.has("deterministic") && model.flag("deterministic"); });
}

// From "CPU (AVX2, 8 threads)".
int threads_of(const std::string& device) {
  int threads = 0;
  if (const size_t comma = device.rfind(", "); comma != std::string::npos) {
    std::from_chars(device.data() + comma + 2, device.data() + device.size(), threads);
  }
  return std::max(threads, 0);
}

EngineOptions engine_of(const DataFields& cell) {
  const FormatLabel format = FormatLabel::parse(text_or(cell, "quantization", "none"));
  EngineOptions engine{.dummy_weights = has_random_weights(cell),
                       .quantization = format.weights == "none" ? "" : format.weights,
                       .int8_activations = format.marks_int8_activations,
                       .fp8_cache = has_fp8_cache(cell),
                       .max_num_seqs = whole_number(cell, "max_num_seqs", 0),
                       .max_num_batched_tokens = whole_number(cell, "max_num_batched_tokens", 0)};
  if (text_or(cell, "dtype", "") == dtype_name(DType::f32)) engine.dtype = DType::f32;
  return engine;
}

double lower_bound_of(const Json& interval, double score) {
  const bool is_given = interval.is_array() && !interval.empty() && interval[0].is_number();
  return is_given ? std::min(interval[0].get<double>(), score) : score;
}

void name_table_tasks(std::vector<MeasuredScore>& scores) {
  std::set<std::string> golds;
  for (const MeasuredScore& score : scores) {
    if (score.task == "table") golds.insert(score.gold);
  }
  for (MeasuredScore& score : scores) {
    if (score.task == "table" && golds.size() > 1) score.task += "." + score.gold;
  }
}

class ResultReader {
 public:
  ResultReader(const PlanQuestion& question, std::span<const Candidate> models, const Catalogue& catalogue)
      : question_(question), catalogue_(catalogue) {
    for (const Candidate& model : models) models_.emplace(model.run_name, model);
  }

  void read(const std::filesystem::path& path) {
    const Json json = read_json_file(path);
    const DataFields file(json, path.string());
    file.check_format();
    if (!file.has("cells") && !file.has("results")) fail("{} is not a result file of bench or eval", file.what());
    if (file.has("engine"))
      return log_warning("{}: leaving out the figures of {}", file.what(), printable(file.text("engine")));
    const std::string device =
        file.has("hardware") ? text_or(DataFields(file.object("hardware"), file.what()), "device", "") : "";
    const bool is_held_back =
        file.has("cells") && !question_.job.model.engine.deterministic && ran_deterministically(file);
    std::map<std::string, int> left_out;
    for (const DataFields& cell : file.entries("cells")) {
      if (const std::string reason = add_cell(cell, text_or(cell, "device", device), is_held_back); !reason.empty())
        ++left_out[reason];
    }
    for (size_t place = 0; const DataFields& result : file.entries("results")) {
      const Json interval = json["results"][place++].value("ci95", Json());
      if (const std::string reason = add_score(result, interval, path); !reason.empty()) ++left_out[reason];
    }
    for (const auto& [reason, count] : left_out) log_warning("{}: leaving out {} that {}", file.what(), count, reason);
  }

  Measurements measurements;

 private:
  const std::optional<Candidate>& model_named(const std::string& name) {
    auto known = models_.find(name);
    if (known == models_.end()) known = models_.emplace(name, recognize_candidate(name, catalogue_)).first;
    return known->second;
  }

  bool is_planned_prompt(const std::string& prompt) const {
    const auto has_it = [&](size_t column) { return question_.job.columns[column].question.prompt.source() == prompt; };
    return question_.open_columns.empty() || std::ranges::any_of(question_.open_columns, has_it);
  }

  // Both return why the entry is of no use, if it is not.
  std::string add_cell(const DataFields& cell, const std::string& device, bool is_held_back) {
    if (cell.has("error") || !cell.has("seconds") || whole_number(cell, "failed", 0) > 0) return "had failures";
    if (cell.has("request_rate")) return "waited for requests to arrive";
    if (!cell.has("input_len")) return "ran a data set, whose lengths are not recorded";
    const bool is_cpu = ascii_lower_case(device).starts_with("cpu");
    const Card* card = find_card(device, catalogue_.cards);
    if (device.empty()) return "ran on a server, whose device is unknown";
    if (!is_cpu && card == nullptr) return "ran on \"" + printable(device) + "\", which no catalogue describes";
    if (!is_cpu && is_held_back) return "ran with --deterministic, which can slow a GPU";
    const std::optional<Candidate>& model = model_named(cell.text("model"));
    if (!model) return "ran \"" + printable(cell.text("model")) + "\", which is neither here nor in the catalogue";

    MeasuredCell& added = measurements.cells.emplace_back(MeasuredCell{
        .model = *model,
        .card = is_cpu ? "cpu" : card->name,
        .threads = is_cpu ? threads_of(device) : 0,
        .engine = engine_of(cell),
        .cache_bytes = cell.has("cache_bytes") ? static_cast<uint64_t>(cell.amount("cache_bytes")) : 0,
        .job = uniform_job(whole_number(cell, "requests", 1), whole_number(cell, "input_len", 1),
                           whole_number(cell, "output_len", 1), whole_number(cell, "shared_prefix_len", 0)),
        .seconds = cell.positive("seconds")});
    if (cell.has("cached_tokens") && cell.amount("cached_tokens") == 0) added.job.cached_len = 0;
    const int concurrency = whole_number(cell, "concurrency", 0);
    if (concurrency < added.job.sequences) added.job.concurrency = concurrency;
    if ((concurrency == 1 || added.job.sequences == 1) && cell.has("per_user_tokens_per_s")) {
      added.single_stream_tokens_per_s = cell.amount("per_user_tokens_per_s");
    }
    return {};
  }

  std::string add_score(const DataFields& result, const Json& interval, const std::filesystem::path& path) {
    if (!result.has("score")) return "have no score";
    if (has_random_weights(result)) return "scored random weights";
    if (result.has("adapter")) return "scored an adapter";
    std::string gold;
    if (result.has("protocol")) {
      const DataFields protocol(result.object("protocol"), result.what());
      if (protocol.has("subjects")) return "scored only some subjects";
      gold = printable(text_or(protocol, "gold", ""));
    }
    if (result.has("prompt") && !is_planned_prompt(result.text("prompt"))) return "scored another prompt";
    const std::optional<Candidate>& model = model_named(result.text("model"));
    if (!model) return "scored \"" + printable(result.text("model")) + "\", which is neither here nor in the catalogue";
    measurements.scores.push_back({.model = result.text("model"),
                                   .entry = model->entry,
                                   .quantization = text_or(result, "quantization", "none"),
                                   .fp8_cache = has_fp8_cache(result),
                                   .task = result.text("task"),
                                   .gold = gold,
                                   .value = result.amount("score"),
                                   .lower_bound = lower_bound_of(interval, result.amount("score")),
                                   .items = whole_number(result, "n", 0),
                                   .file = path.filename().string()});
    return {};
  }

  const PlanQuestion& question_;
  const Catalogue& catalogue_;
  std::map<std::string, std::optional<Candidate>> models_;
};

}  // namespace

Measurements read_measurements(const PlanQuestion& question, std::span<const Candidate> models,
                               const Catalogue& catalogue) {
  ResultReader reader(question, models, catalogue);
  for (const std::filesystem::path& path : question.results) reader.read(path);
  name_table_tasks(reader.measurements.scores);
  return std::move(reader.measurements);
}

JobShape uniform_job(int64_t requests, int input_len, int output_len, int shared_prefix_len) {
  // Only whole pages are shared, and the first request computes them.
  const int shared = std::min(shared_prefix_len, input_len - 1) / kTokensPerPage * kTokensPerPage;
  return {.sequences = requests,
          .input_len = static_cast<double>(input_len),
          .cached_len = shared * (1 - 1 / static_cast<double>(requests)),
          .output_len = static_cast<double>(output_len),
          .longest = static_cast<int>(std::min<int64_t>(int64_t{input_len} + output_len, 1 << 30))};
}

}  // namespace millrace
