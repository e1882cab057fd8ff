#include "bench/results/table.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdint>

#include "base/json.h"
#include "base/progress.h"

namespace millrace {
namespace {

struct TableColumn {
  const char* title;
  const char* field;
  const char* statistic = nullptr;
};

constexpr TableColumn kTableColumns[] = {
    {"seconds", "seconds"},
    {"req/s", "requests_per_s"},
    {"out tok/s", "output_tokens_per_s"},
    {"all tok/s", "total_tokens_per_s"},
    {"decode/s", "decode_tokens_per_s"},
    {"per user", "per_user_tokens_per_s"},
    {"TTFT p50", "ttft_ms", "p50"},
    {"TTFT p99", "ttft_ms", "p99"},
    {"TPOT p50", "tpot_ms", "p50"},
    {"ITL p99", "itl_ms", "p99"},
};

std::string table_figure(const Json& value) {
  if (value.is_null()) return "-";
  const auto number = value.get<double>();
  if (number >= 999.5) return format_count(std::llround(number));
  return fmt::format("{:.{}f}", number, number >= 10 ? 1 : number >= 1 ? 2 : 3);
}

// In the notation of --workload.
std::string workload_label(const Json& cell) {
  const auto shared = cell["shared_prefix_len"].get<int>();
  std::string label = shared > 0 ? fmt::format("{}+", shared) : "";
  label += cell["input_len"].is_null() ? "file" : std::to_string(cell["input_len"].get<int>() - shared);
  label += fmt::format("/{}", cell["output_len"].get<int>());
  if (cell.value("workload", Json()).is_string()) label = cell["workload"].get<std::string>();
  label += fmt::format("x{}", cell["requests"].get<int64_t>());
  if (!cell["concurrency"].is_null()) label += fmt::format("@{}", cell["concurrency"].get<int>());
  if (!cell["request_rate"].is_null()) label += fmt::format(" {:g}/s", cell["request_rate"].get<double>());
  return label;
}

std::string row_remarks(const Json& cell) {
  std::string remarks;
  const auto count = [&](const char* field, const char* words) {
    if (cell[field] > 0) remarks += fmt::format("  {} {}", format_count(cell[field].get<int64_t>()), words);
  };
  const auto figure = [&](const char* field, const char* words) {
    if (!cell[field].is_null()) remarks += fmt::format("  {} {}", table_figure(cell[field]), words);
  };
  if (cell["peak_memory_bytes"] > 0) remarks += "  " + format_bytes(cell["peak_memory_bytes"].get<uint64_t>());
  figure("goodput_per_s", "good req/s");
  if (const Json busy = cell.value("gpu_utilization", Json()); busy.is_number()) {
    remarks += fmt::format("  {:.0f}% busy", 100 * busy.get<double>());
  }
  figure("watts", "W");
  figure("tokens_per_joule", "tok/J");
  figure("cost_per_million_output_tokens", "per M out");
  count("cached_tokens", "cached");
  count("preemptions", "preempted");
  count("failed", "FAILED");
  if (!cell["error"].is_null()) remarks += "\n    " + cell["error"].get<std::string>();
  return remarks;
}

// The card's physical limits, each under the figure that it bounds.
std::string limits_row(const Json& limits) {
  if (!limits.is_object()) return "";
  std::string text = fmt::format("{:22}", "  the card's limit");
  for (const TableColumn& column : kTableColumns) {
    const bool bounded = !limits.value(column.field, Json()).is_null() &&
                         (column.statistic == nullptr || column.statistic == std::string_view("p50"));
    text += fmt::format("{:>10}", bounded ? table_figure(limits[column.field]) : "");
  }
  return text.substr(0, text.find_last_not_of(' ') + 1) + "\n";
}

}  // namespace

std::string table_heading(const Json& cell) {
  std::string text = "\n" + cell["model"].get<std::string>();
  if (cell["random_weights"] == true) text += " (random weights)";
  for (const auto& [field, words] :
       {std::pair{"device", " on "}, std::pair{"dtype", ", "}, std::pair{"quantization", ", quantization "},
        std::pair{"kv_cache_dtype", ", cache "}}) {
    if (!cell[field].is_null()) text += words + cell[field].get<std::string>();
  }
  if (!cell["load_seconds"].is_null()) text += ", loaded in " + format_duration(cell["load_seconds"].get<double>());
  text += fmt::format("\n{:22}", "in/out x n @ in flight");
  for (const TableColumn& column : kTableColumns) text += fmt::format("{:>10}", column.title);
  return text + "\n";
}

std::string table_row(const Json& cell) {
  std::string text = fmt::format("{:22}", workload_label(cell));
  for (const TableColumn& column : kTableColumns) {
    const Json& field = cell[column.field];
    const bool doubtful = column.statistic != nullptr && column.statistic == std::string_view("p99") &&
                          field["samples"] > 0 && field["samples"] < 100;
    text += fmt::format(
        "{:>10}", (doubtful ? "~" : "") + table_figure(column.statistic != nullptr ? field[column.statistic] : field));
  }
  return text + row_remarks(cell) + "\n" + limits_row(cell.value("limits", Json()));
}

}  // namespace millrace
