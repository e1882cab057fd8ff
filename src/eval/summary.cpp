#include "eval/summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/json.h"
#include "base/progress.h"
#include "base/utf8.h"

namespace millrace::eval {
namespace {

constexpr size_t kShownConfusions = 5;
constexpr size_t kShownAnswerBytes = 60;

constexpr std::pair<const char*, const char*> kCountWords[] = {
    {"cut_off", "answers cut off by the token limit"},
    {"unparsed", "judgements without a grade, left out"},
    {"unanswered", "answers that are none of the choices, counted as wrong"},
    {"truncated", "rows shortened by --truncate"},
    {"without_gold", "rows without a gold value, left out"},
    {"unknown_gold", "gold values that are none of the labels, counted as wrong"},
};

std::string text_of(const Json& value) { return value.get<std::string>(); }

bool is_share(std::string_view metric) {
  return metric == "accuracy" || metric == "macro_f1" || metric == "top_token_agreement" ||
         metric.ends_with("_match") || metric.starts_with("pass@");
}

std::string show_figure(const Json& value, std::string_view metric) {
  if (is_share(metric)) return fmt::format("{:.1f}%", 100 * value.get<double>());
  return fmt::format("{:.{}f}", value.get<double>(), metric == "kl_divergence" ? 5 : metric == "bits_per_byte" ? 3 : 2);
}

std::string score_line(const std::string& metric, const Json& estimate) {
  if (estimate["score"].is_null()) return fmt::format("    {:21}{:>9}\n", metric, "-");
  const Json& interval = estimate["ci95"];
  return fmt::format("    {:21}{:>9}  ({})\n", metric, show_figure(estimate["score"], metric),
                     interval.is_null() ? "too few items for an interval"
                                        : show_figure(interval[0], metric) + " to " + show_figure(interval[1], metric));
}

std::string comparison_line(const Json& comparison, const std::string& metric) {
  const auto change = [&](const Json& value) {
    return fmt::format("{:+.2f}", (metric == "grade" ? 1 : 100) * value.get<double>());
  };
  std::string text = fmt::format("    against {}: {}{}", text_of(comparison["a"]), change(comparison["difference"]),
                                 metric == "perplexity" ? "%" : " points");
  if (comparison["ci95"].is_null()) return text + ", on too few items to judge\n";
  const bool is_better = (comparison["difference"] > 0) != (metric == "perplexity");
  const auto p = comparison["p_value"].get<double>();
  text += fmt::format(" ({} to {}), {} (p {})", change(comparison["ci95"][0]), change(comparison["ci95"][1]),
                      comparison["significant"] == false ? "within noise"
                      : is_better                        ? "better"
                                                         : "worse",
                      p < 0.001 ? "< 0.001" : fmt::format("= {:.3f}", p));
  if (!comparison["only_a_right"].is_null()) {
    text += fmt::format("; {} gained, {} lost", comparison["only_b_right"].get<int64_t>(),
                        comparison["only_a_right"].get<int64_t>());
  }
  return text + "\n";
}

// Escaped, since a model's or a table's text must not reach the terminal as it is.
std::string quoted_answer(const Json& answer) {
  const std::string text = text_of(answer);
  return dump_json(text.size() > kShownAnswerBytes ? replace_invalid_utf8(text.substr(0, kShownAnswerBytes)) + "..."
                                                   : text);
}

std::string remarks_on(const Json& result) {
  std::string text;
  for (const auto& [name, words] : kCountWords) {
    const auto count = result["counts"].value(name, int64_t{0});
    if (count > 0) text += fmt::format("    {}: {}\n", words, format_count(count));
  }
  if (result["failed"] > 0) {
    text += fmt::format("    FAILED items: {}. The first: {}\n", format_count(result["failed"].get<int64_t>()),
                        text_of(result["first_failure"]));
  }
  const Json& confusions = result["confusions"];
  for (size_t i = 0; i < std::min(confusions.size(), kShownConfusions); ++i) {
    text += fmt::format("    {} x {} taken for {}\n", confusions[i]["count"].get<int>(),
                        quoted_answer(confusions[i]["gold"]), quoted_answer(confusions[i]["output"]));
  }
  return text;
}

std::string describe_result(const Json& result, const Json& comparisons) {
  std::string text = "  " + text_of(result["label"]) + (result["random_weights"] == true ? " (random weights)" : "");
  if (!result["error"].is_null()) return text + "\n    NO SCORE: " + text_of(result["error"]) + "\n";
  text += ", n = " + format_count(result["n"].get<int64_t>());
  if (result["total"] > result["n"]) text += " of " + format_count(result["total"].get<int64_t>());
  if (!result["judge"].is_null()) text += ", judged by " + text_of(result["judge"]);
  const std::string metric = text_of(result["metric"]);
  text += "\n" + score_line(metric, result);
  for (const auto& entry : result["metrics"].items()) text += score_line(entry.key(), entry.value());
  if (!result["baseline"].is_null()) {
    const auto found = std::find_if(comparisons.begin(), comparisons.end(), [&](const Json& entry) {
      return entry["task"] == result["task"] && entry["a"] == result["baseline"] && entry["b"] == result["label"];
    });
    text += found != comparisons.end()
                ? comparison_line(*found, metric)
                : fmt::format("    against {}: no scored {} in common\n", text_of(result["baseline"]),
                              metric == "perplexity" ? "tokens" : "items");
  }
  return text + remarks_on(result);
}

}  // namespace

std::string describe_results(const Json& document) {
  std::string text;
  for (const Json& task : document["settings"]["tasks"]) {
    text += fmt::format("{}{}, with 95% intervals\n", text.empty() ? "" : "\n", text_of(task));
    for (const Json& result : document["results"]) {
      if (result["task"] == task) text += describe_result(result, document["comparisons"]);
    }
  }
  return text;
}

}  // namespace millrace::eval
