#include "report/results.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/json.h"
#include "catalogue/fields.h"

namespace millrace::report {
namespace {

constexpr double kPerGibibyte = 1.0 / (1 << 30);

// An object of a result file. What it lacks was not measured; what it has must be of the right type.
class Entry {
 public:
  Entry(const Json& object, const std::string& where) : object_(object), fields_(object, where) {}

  bool has(const char* key) const { return fields_.has(key); }
  bool flag(const char* key, bool otherwise = false) const { return has(key) ? fields_.flag(key) : otherwise; }
  std::string text(const char* key) const { return has(key) ? required_text(key) : ""; }
  std::vector<std::string> texts(const char* key) const { return fields_.texts(key); }
  std::string required_text(const char* key) const { return printable(fields_.text(key)); }
  Reading reading(const char* key, double scale = 1) const {
    return has(key) ? Reading{fields_.amount(key) * scale, true} : Reading{};
  }
  double amount(const char* key) const { return reading(key).value; }
  std::string literal(const char* key) const { return has(key) ? printable(dump_json(object_[key])) : ""; }
  double signed_amount(const char* key) const { return has(key) ? number(object_[key], key) : 0; }

  // Its two ends, or its reach to either side of `centre`.
  std::optional<Interval> interval(const char* key, double centre, double scale = 1) const {
    if (!has(key)) return std::nullopt;
    const Json& ends = object_[key];
    if (ends.is_array() && ends.size() == 2)
      return Interval{number(ends[0], key) * scale, number(ends[1], key) * scale};
    return Interval{centre - amount(key) * scale, centre + amount(key) * scale};
  }

  Entry part(const char* key) const {
    static const Json empty = Json::object();
    return {has(key) ? fields_.object(key) : empty, fmt::format("{} of {}", key, fields_.what())};
  }

  std::vector<Entry> list(const char* key) const {
    std::vector<Entry> entries;
    for (const DataFields& entry : fields_.entries(key))
      entries.emplace_back(object_[key][entries.size()], entry.what());
    return entries;
  }

 private:
  double number(const Json& value, const char* key) const {
    if (!value.is_number() || std::abs(value.get<double>()) > 1e15) {
      fail("\"{}\" of {} must hold numbers from -1e15 to 1e15", key, fields_.what());
    }
    return value.get<double>();
  }

  const Json& object_;
  DataFields fields_;
};

// One run has one value of each of these, whatever it sweeps.
std::string engine_flags_of(const Entry& settings) {
  const std::vector<Entry> engines = settings.list("models");
  if (engines.empty()) return "";
  const Entry& engine = engines.front();
  std::string flags;
  for (std::string key :
       {"max_model_len", "max_num_seqs", "max_num_batched_tokens", "gpu_memory_utilization", "memory_limit"}) {
    const Reading value = engine.reading(key.c_str());
    std::ranges::replace(key, '_', '-');
    if (value) flags += fmt::format(" --{} {}", key, value.value);
  }
  if (engine.flag("deterministic")) flags += " --deterministic";
  if (!engine.flag("prefix_caching", true)) flags += " --no-enable-prefix-caching";
  if (!engine.flag("chunked_prefill", true)) flags += " --no-enable-chunked-prefill";
  if (engine.text("scheduling") == "interactive") flags += kInteractiveFlag;
  return flags;
}

Setup read_setup(const Entry& entry, const Source& source, const std::string& url) {
  Setup setup{.model = entry.required_text("model"),
              .revision = source.revision == "main" ? "" : source.revision,
              .random_weights = entry.flag("random_weights"),
              .device = entry.has("device") ? entry.text("device") : source.device,
              .quantization = entry.text("quantization"),
              .dtype = entry.text("dtype"),
              .fp8_cache = entry.text("kv_cache_dtype").starts_with("fp8"),
              .is_server = !url.empty()};
  while (setup.model.size() > 1 && setup.model.ends_with('/')) setup.model.pop_back();
  if (setup.model.starts_with("./")) setup.model.erase(0, 2);
  // The engine calls every processor "CPU", and two machines' cells must not be taken for each other.
  if (setup.device.starts_with("CPU") && !source.cpu.empty()) setup.device.replace(0, 3, source.cpu);
  if (setup.is_server) setup.device = url;
  if (!setup.is_server && setup.quantization.empty()) setup.quantization = "none";
  return setup;
}

void read_latency(const Entry& latency, Reading& median, Reading& tail) {
  median = latency.reading("p50");
  tail = latency.reading("p99");
  tail.rough = latency.has("samples") && latency.amount("samples") < 100;
}

std::string fault_of(const Cell& cell, const std::string& error) {
  if (cell.failed.value > 0) {
    return fmt::format("{} of {} requests failed{}{}", format_figure(cell.failed.value),
                       format_figure(cell.requests.value), error.empty() ? "" : ": ", error);
  }
  if (!error.empty()) return error;
  const auto exceeds = [](const Reading& high, const Reading& low) { return high && low && high.value > low.value; };
  if (exceeds(cell.output_rate, cell.output_rate_limit) || exceeds(cell.user_rate, cell.user_rate_limit) ||
      exceeds(cell.ttft_limit, cell.ttft_p50)) {
    return "faster than the card's physical limit, so it cannot be right";
  }
  return cell.output_rate.value > 0 ? "" : "no output was measured";
}

Cell read_cell(const Entry& entry, const Entry& settings, const Source& source) {
  const Entry limits = entry.part("limits");
  Cell cell{.setup = read_setup(entry, source, settings.text("url")),
            .traffic = {.name = entry.has("input_len") ? entry.text("workload") : settings.text("dataset"),
                        .input_len = entry.amount("input_len"),
                        .output_len = entry.amount("output_len"),
                        .shared_prefix_len = entry.amount("shared_prefix_len"),
                        .users = entry.amount("concurrency"),
                        .request_rate = entry.amount("request_rate")},
            .requests = entry.reading("requests"),
            .failed = entry.reading("failed"),
            .cached_tokens = entry.reading("cached_tokens"),
            .requests_per_s = entry.reading("requests_per_s"),
            .goodput = entry.reading("goodput_per_s"),
            .output_rate = entry.reading("output_tokens_per_s"),
            .total_rate = entry.reading("total_tokens_per_s"),
            .user_rate = entry.reading("per_user_tokens_per_s"),
            .output_rate_limit = limits.reading("output_tokens_per_s"),
            .user_rate_limit = limits.reading("per_user_tokens_per_s"),
            .ttft_limit = limits.reading("ttft_ms"),
            .weights = entry.reading("weight_bytes", kPerGibibyte),
            .cache = entry.reading("cache_bytes", kPerGibibyte),
            .peak_memory = entry.reading("peak_memory_bytes", kPerGibibyte),
            .cache_tokens = entry.reading("cache_tokens"),
            .load_seconds = entry.reading("load_seconds"),
            .busy_percent = entry.reading("gpu_utilization", 100),
            .watts = entry.reading("watts"),
            .tokens_per_joule = entry.reading("tokens_per_joule"),
            .cost = entry.reading("cost_per_million_output_tokens")};
  cell.price_per_hour = source.price_per_hour;
  cell.setup.flags = engine_flags_of(settings);
  read_latency(entry.part("ttft_ms"), cell.ttft_p50, cell.ttft_p99);
  read_latency(entry.part("tpot_ms"), cell.tpot_p50, cell.tpot_p99);
  read_latency(entry.part("itl_ms"), cell.itl_p50, cell.itl_p99);
  read_latency(entry.part("e2e_ms"), cell.e2e_p50, cell.e2e_p99);
  if (const double tpot = entry.part("tpot_ms").amount("mean"); !cell.user_rate && tpot > 1e-9) {
    cell.user_rate = {1000 / tpot, true};
  }
  Traffic& traffic = cell.traffic;
  const double sent = cell.requests.value > 0 ? cell.requests.value : entry.amount("num_prompts");
  if (traffic.request_rate == 0 && sent > 0) traffic.users = traffic.users > 0 ? std::min(traffic.users, sent) : sent;
  cell.fault = fault_of(cell, entry.text("error"));
  return cell;
}

// The flags that chose a part of a task's items.
std::string chosen_items(const Entry& settings) {
  std::string chosen;
  if (settings.has("limit")) chosen += ", the first " + format_figure(settings.amount("limit"));
  if (!settings.has("sample")) return chosen;
  chosen += ", a sample of " + format_figure(settings.amount("sample"));
  return chosen + (settings.has("seed") ? " by seed " + settings.literal("seed") : "");
}

std::string test_name(const Entry& entry, const Entry& settings, const std::string& task) {
  const Entry protocol = entry.part("protocol");
  std::string name = task;
  if (protocol.has("shots")) name += fmt::format(", {}-shot", protocol.amount("shots"));
  if (protocol.flag("chat")) name += ", chat";
  if (protocol.amount("attempts") > 1) name += fmt::format(", {} attempts", protocol.amount("attempts"));
  if (protocol.amount("temperature") > 0) name += fmt::format(" at temperature {}", protocol.amount("temperature"));
  if (protocol.has("max_tokens")) name += fmt::format(", up to {} tokens", protocol.amount("max_tokens"));
  for (const std::string& subject : protocol.texts("subjects")) name += ", " + printable(subject);
  for (const char* file : {"input", "text"}) name += protocol.has(file) ? " on " + protocol.text(file) : "";
  if (protocol.has("gold")) name += ", column " + protocol.text("gold");
  if (protocol.has("window")) name += fmt::format(", windows of {}", protocol.amount("window"));
  if (protocol.has("window_bytes")) name += fmt::format(", windows of {} bytes", protocol.amount("window_bytes"));
  if (entry.has("judge")) name += ", judged by " + entry.text("judge");
  if (task == "perplexity") {  // Its `n` is of tokens, which differ by model.
    return entry.has("total") && entry.amount("n") >= entry.amount("total") ? name : name + chosen_items(settings);
  }
  if (!entry.has("n")) return name;
  // An answer whose grade could not be read was still part of the test.
  const double items = entry.amount("n") + entry.part("counts").amount("unparsed");
  const bool is_subset = items < entry.amount("total");
  if (is_subset && settings.has("sample")) name += chosen_items(settings);
  return fmt::format("{}, {}{} items", name, format_figure(items),
                     is_subset ? " of " + format_figure(entry.amount("total")) : "");
}

Score read_score(const Entry& entry, const Entry& settings, const Source& source) {
  Score score{.setup = read_setup(entry, source, settings.text("url")),
              .label = entry.text("label"),
              .adapter = entry.text("adapter"),
              .task = entry.required_text("task"),
              .failed = entry.reading("failed"),
              .kl_divergence = entry.part("metrics").part("kl_divergence").reading("score"),
              .fault = entry.text("error")};
  score.test = test_name(entry, settings, score.task);
  score.is_share = score.task != "perplexity" && score.task != "mt_bench";
  const double scale = score.is_share ? 100 : 1;
  score.value = entry.reading("score", scale);
  score.interval = entry.interval("ci95", score.value.value, scale);
  return score;
}

PlanOption read_option(const Entry& entry, const Source& source) {
  PlanOption option{.setup = read_setup(entry, source, ""),
                    .predicted = entry.text("basis") != "measured",
                    .fits = entry.flag("fits", true),
                    .meets_constraints = entry.flag("meets_constraints", true),
                    .output_rate = entry.reading("output_tokens_per_s"),
                    .hours = entry.reading("hours"),
                    .job_cost = entry.reading("cost"),
                    .cost = entry.reading("cost_per_million_output_tokens"),
                    .hours_range = entry.interval("hours_range", entry.amount("hours")),
                    .license = entry.text("license"),
                    .command = entry.text("command")};
  option.setup.device = entry.text("gpu");
  for (const Entry& obstacle : entry.list("obstacles"))
    option.obstacles += (option.obstacles.empty() ? "" : "; ") + obstacle.text("reason");
  return option;
}

void read_result_file(const std::filesystem::path& path, Results& results) {
  const Json json = read_json_file(path);
  const Entry file(json, path.string());
  const char* kind = file.has("cells")     ? "bench"
                     : file.has("results") ? "eval"
                     : file.has("options") ? "plan"
                                           : nullptr;
  if (file.has("format")) DataFields(json, path.string()).check_format();
  if (kind == nullptr || !file.has("format")) {
    fail("{} is not a result file: give what bench, eval or plan wrote with --json", path.string());
  }
  const Entry settings = file.part("settings");
  const std::vector<Entry> engines = file.has("cells") ? settings.list("models") : std::vector<Entry>();
  const size_t index = results.sources.size();
  const Source& source = results.sources.emplace_back(
      Source{.name = printable(path.filename().string()),
             .kind = kind,
             .version = file.text("version"),
             .device = settings.has("url") ? settings.text("url") : file.part("hardware").text("device"),
             .cpu = file.part("hardware").text("cpu"),
             .revision = (engines.empty() ? settings : engines.front()).text("revision"),
             .price_per_hour = settings.reading("price_per_hour"),
             .complete = file.flag("complete", true)});
  for (const Entry& entry : file.list("cells")) results.cells.push_back(read_cell(entry, settings, source));
  for (const Entry& entry : file.list("results"))
    results.scores.emplace_back(read_score(entry, settings, source)).source = index;
  for (const Entry& entry : file.list("options"))
    results.options.emplace_back(read_option(entry, source)).source = index;
  for (const Entry& entry : file.list("comparisons")) {
    if (!entry.has("difference")) continue;
    results.comparisons.push_back({entry.text("task"), entry.text("a"), entry.text("b"),
                                   entry.signed_amount("difference"), entry.reading("p_value"),
                                   entry.flag("significant"), index});
  }
}

}  // namespace

Results read_results(const std::vector<std::filesystem::path>& paths) {
  Results results;
  for (const std::filesystem::path& path : paths) read_result_file(path, results);
  return results;
}

}  // namespace millrace::report
