// Scores, alone and against what their models cost.
#include <fmt/format.h>

#include "report/sections/scores.h"
#include "report/sections/sections.h"

namespace millrace::report {
namespace {

std::string score_title(const Score& score) {
  return score.test + (score.task == "perplexity" ? " (lower is better)" : "");
}

Chart score_chart(const Names& names, const Scores& scores) {
  const auto model_of = [&names](const Score& score) {
    return names.label(score.setup, {.format = false, .device = score.setup.is_server});
  };
  std::vector<BarGroup> groups;
  bool any_interval = false;
  for (const Scores& model : group_by(scores, model_of)) {
    BarGroup& group = groups.emplace_back(BarGroup{.heading = model_of(*model[0])});
    for (const Score* score : model) {
      group.bars.push_back({.label = joined({format_name(score->setup), score->adapter}),
                            .value = score->value.value,
                            .text = score_text(*score),
                            .color = format_color(score->setup),
                            .interval = score->interval});
      any_interval |= score->interval.has_value();
    }
  }
  const bool mixes_tokenizers = scores[0]->task == "perplexity" && groups.size() > 1;
  const bool all_random = std::ranges::all_of(scores, [](const Score* score) { return score->setup.random_weights; });
  return {score_title(*scores[0]),
          joined({all_random ? "Random weights." : "", any_interval ? "Lines span the 95% confidence interval." : "",
                  mixes_tokenizers ? "Models with different tokenizers cannot be compared." : ""},
                 " "),
          std::move(groups)};
}

Table score_table(const Evidence& evidence) {
  Table table{.caption = "Figures",
              .columns = {"Test", "Setup", "Score", "95% from", "to", "KL divergence", "Failed items"},
              .folded = true};
  for (const Score& score : evidence.results.scores) {
    table.rows.push_back({score.test, score_label(evidence.names, score), score_text(score),
                          score.interval ? format_figure(score.interval->low) : "",
                          score.interval ? format_figure(score.interval->high) : "",
                          format_reading(score.kl_divergence),
                          score.failed.value > 0 ? format_reading(score.failed) : ""});
  }
  return table;
}

Table comparison_table(const Results& results) {
  Table table{.caption = "Compared item by item",
              .columns = {"Task", "From", "To", "Change", "p", "Beyond chance"},
              .folded = true};
  for (const Comparison& pair : results.comparisons) {
    const std::string change = pair.task == "mt_bench" ? fmt::format("{:+.2f}", pair.difference)
                                                       : fmt::format("{:+.2f}{}", 100 * pair.difference,
                                                                     pair.task == "perplexity" ? "%" : " points");
    table.rows.push_back(
        {pair.task, pair.first, pair.second, change, format_reading(pair.p_value), pair.significant ? "yes" : "no"});
  }
  return table;
}

struct PricedScore {
  const Score* score;
  double cost;
  bool predicted;
  std::string device;
};

// Measured costs if any score has one, and else a plan's. The two are of different loads, so they share no chart.
std::vector<PricedScore> price_scores(const Scores& scores, const Cells& priced_cells, const Results& results,
                                      std::string& load) {
  std::vector<PricedScore> priced;
  for (const Score* score : scores) {
    const Cells cells = cells_scored_by(priced_cells, *score);
    if (cells.empty()) continue;
    const Cell& cheapest = best_buy(cells);
    priced.push_back({score, cheapest.cost.value, false, cheapest.setup.device});
    load = fmt::format("Each setup's lowest measured cost at {}.", describe_lengths(cheapest.traffic));
  }
  if (!priced.empty()) return priced;
  for (const Score* score : scores) {
    const auto options = where(pointers_to(results.options), [&](const PlanOption& option) {
      return option.source == results.options[0].source && option.fits && option.cost && score->adapter.empty() &&
             same_answers(option.setup, score->setup);
    });
    if (options.empty()) continue;
    const PlanOption* cheapest =
        std::ranges::min(options, {}, [](const PlanOption* option) { return option->cost.value; });
    priced.push_back({score, cheapest->cost.value, cheapest->predicted, cheapest->setup.device});
    load = "Each setup's lowest cost in the plan. Hollow points are predicted.";
  }
  return priced;
}

}  // namespace

Section quality_section(const Evidence& evidence) {
  Section section{"quality", "Quality"};
  std::vector<Chart> charts;
  for (const Scores& test : scores_by_test(evidence.results)) charts.push_back(score_chart(evidence.names, test));
  section.add(std::move(charts));
  for (const Score& score : evidence.results.scores) {
    if (score.fault.empty()) continue;
    section.warn(fmt::format("Left out of the charts: {} on {}: {}", score_label(evidence.names, score), score.task,
                             score.fault));
  }
  section.add(score_table(evidence));
  section.add(comparison_table(evidence.results));
  return section;
}

Section quality_and_cost_section(const Evidence& evidence) {
  Section section{"value", "Quality against cost"};
  const Cells priced_cells =
      at_their_best(where(evidence.cells, [](const Cell& cell) { return cell.cost && !cell.setup.random_weights; }));
  std::vector<Chart> charts;
  Table table{
      .caption = "Figures", .columns = {"Test", "Setup", "Device", "Score", kCost.column, "Cost is"}, .folded = true};
  for (const Scores& test : scores_by_test(evidence.results)) {
    Plot plot{.kind = Plot::Kind::scatter, .x_title = kCost.title};
    std::string load;
    for (const auto& [score, cost, predicted, device] : price_scores(test, priced_cells, evidence.results, load)) {
      const int place = static_cast<int>(plot.series.size());
      const std::string label = score_label(evidence.names, *score);
      const Point point{.x = cost,
                        .y = score->value.value,
                        .interval = score->interval,
                        .hollow = predicted,
                        .tag = std::to_string(place + 1)};
      plot.series.push_back({fmt::format("{}: {}", point.tag, label), place, {point}});
      table.rows.push_back(
          {score->test, label, device, score_text(*score), format_figure(cost), predicted ? "predicted" : "measured"});
    }
    charts.push_back({score_title(*test[0]), load, std::move(plot)});
  }
  section.add(std::move(charts));
  section.add(std::move(table));
  return section;
}

}  // namespace millrace::report
