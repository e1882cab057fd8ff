#include "plan/answer/advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/progress.h"
#include "base/wording.h"
#include "plan/constraints.h"

namespace millrace {
namespace {

std::string option_title(const PlanOption& option) {
  return fmt::format("{} on {}, {} weights{}", option.model, option.card,
                     option.quantization == "none" ? "unquantised" : option.quantization,
                     option.fp8_cache ? ", fp8 cache" : "");
}

std::string format_hours(double hours) { return format_duration(hours * 3600); }

std::string with_bounds(const Estimate& estimate, std::string (*format)(double)) {
  if (estimate.is_measured) return format(estimate.value);
  return fmt::format("{} ({} to {})", format(estimate.value), format(estimate.low), format(estimate.high));
}

const char* basis_of(const Estimate& estimate) { return estimate.is_measured ? "measured" : "predicted"; }

std::string on_cards(const PlanOption& option) {
  return option.cards > 1 ? fmt::format(" on {} of them", option.cards) : "";
}

std::string option_summary(const PlanOption& option) {
  return fmt::format("{}: {}{}{}, {}", option_title(option), format_hours(option.elapsed_hours().value),
                     on_cards(option), option.cost() ? ", cost " + format_figure(option.cost()->value) : "",
                     basis_of(option.billed_hours));
}

class Adviser {
 public:
  Adviser(const PlanQuestion& question, const PlanAnswer& answer)
      : constraints_(question.constraints), answer_(answer), best_(answer.options.front()) {}

  std::string write() && {
    if (best_.obstacles.empty()) {
      text_ = "Recommended: " + option_title(best_) + "\n";
      add_reason();
      add_time_and_cost();
      add_quality();
      add_alternatives();
      add_command();
    } else {
      explain_obstacles();
    }
    for (const std::string& assumption : answer_.assumptions) text_ += "\n" + assumption;
    return text_ + (answer_.assumptions.empty() ? "" : "\n");
  }

 private:
  void add(std::string_view label, const std::string& line) { text_ += fmt::format("  {:10}{}\n", label, line); }

  template <typename Condition>
  const PlanOption* first_that_meets(const Condition& condition) const {
    const auto found = std::ranges::find_if(
        answer_.options, [&](const PlanOption& option) { return option.obstacles.empty() && condition(option); });
    return found == answer_.options.end() ? nullptr : &*found;
  }

  void add_reason() {
    const auto count =
        std::ranges::count_if(answer_.options, [](const auto& option) { return option.obstacles.empty(); });
    const bool skips_batch = !has_batch_price(best_) && first_that_meets(has_batch_price) != nullptr;
    add("Why", count == 1 ? "It is the only option that fits and meets the constraints."
                          : fmt::format("It is the {} of the {} options that fit and meet the constraints{}.",
                                        best_.cost() ? "cheapest" : "fastest", format_count(count),
                                        skips_batch ? ", batch prices aside" : ""));
    const PlanOption* rival = first_that_meets([&](const PlanOption& option) {
      return option.card != best_.card && option.cost() && has_batch_price(option) == has_batch_price(best_);
    });
    if (rival != nullptr && rival->cost()->low < best_.cost()->high) {
      add("", fmt::format("Its range overlaps that on {}: `millrace bench` on each, and --results, would settle it.",
                          rival->card));
    }
  }

  std::string grounds() const {
    const Hardware& device =
        *std::ranges::find(answer_.devices, best_.card, [](const auto& one) { return one.card.name; });
    if (best_.billed_hours.is_measured) return "at the rate measured in your results";
    if (device.fitted_cells > 0) return fmt::format("predicted from {} cells of your results", device.fitted_cells);
    if (device.is_fitted) return "predicted from runs on this card";
    return device.is_gpu ? "predicted; Millrace has not run on this card"
                         : "predicted; --results calibrates it to a CPU";
  }

  void add_time_and_cost() {
    add("Time", with_bounds(best_.elapsed_hours(), format_hours) + on_cards(best_) + ", " + grounds());
    const int64_t cards = *best_.cards_needed;
    if (constraints_.deadline_seconds) {
      const bool is_at_risk = best_.elapsed_hours().high * 3600 > *constraints_.deadline_seconds;
      add("Deadline", fmt::format("{} needs {} of them{}", format_duration(*constraints_.deadline_seconds), cards,
                                  is_at_risk ? ", and more at the slow end of the range" : ""));
    }
    if (const std::optional<Estimate> cost = best_.cost()) {
      const std::string origin =
          best_.price_date.empty() ? "" : fmt::format(" (dollars, {} tier, {})", best_.price_tier, best_.price_date);
      add("Cost",
          fmt::format("{} at {:g} an hour{}", with_bounds(*cost, format_figure), *best_.price_per_hour, origin));
      add("", fmt::format("{} for a million output tokens, {} for a million of all; {} for a month round the clock",
                          format_figure(cost->value * 1e6 / best_.output_tokens()),
                          format_figure(cost->value * 1e6 / best_.all_tokens()),
                          format_figure(*best_.price_per_hour * kHoursInMonth * static_cast<double>(cards))));
    } else {
      add("Cost", "give --price-per-hour");
    }
    add("Memory", fmt::format("{} of weights, {} working, {} of cache at {} a token: {} sequences",
                              format_bytes(best_.weights_bytes), format_bytes(best_.working_bytes),
                              format_bytes(best_.cache_bytes), format_bytes(best_.kv_bytes_per_token),
                              format_count(best_.max_sequences)));
  }

  void add_quality() {
    if (constraints_.min_scores.empty()) add("Quality", "Did not count: --min-score sets a floor.");
    bool is_checked = !constraints_.min_scores.empty();
    for (const auto& [task, least] : constraints_.min_scores) {
      const OptionScore& score = best_.scores.at(task);
      add("Quality",
          fmt::format("{} {:.4g}{}, {} ({})", task, score.value, score.is_of_this_format ? "" : " before quantising",
                      score.is_measured ? "measured" : "published", score.source));
      is_checked = is_checked && score.is_of_this_format;
    }
    if (best_.is_lossy && (!is_checked || best_.fp8_cache)) {
      add("", "Quantising changes answers; `millrace eval` measures by how much.");
    }
    add("Licence",
        best_.license ? best_.license->name + ". " + best_.license->conditions : "Unknown: see the model's card.");
  }

  void add_alternatives() {
    if (const PlanOption* fastest = fastest_option(answer_); fastest != &best_)
      add("Fastest", option_summary(*fastest));
    const PlanOption* exact = first_that_meets([](const PlanOption& option) { return !option.is_lossy; });
    if (exact != nullptr && exact != &best_) add("Lossless", option_summary(*exact));
    const PlanOption* batch = first_that_meets(has_batch_price);
    if (batch != nullptr && batch != &best_) add("Batch", option_summary(*batch) + ", at an interruptible price");
  }

  void add_command() {
    text_ += "\n  " + best_.command + "\n";
    if (best_.needs_other_checkpoint) {
      text_ += fmt::format("\nThat format is not made while loading: name a {} checkpoint of the model.\n",
                           best_.quantization);
    }
    if (*best_.cards_needed > 1) {
      text_ += "\nGive each card its own --shard and -o; `millrace join` puts the outputs together.\n";
    }
  }

  // Among options that miss one and the same constraint. Where it is 0, their rank decides.
  double shortfall(const PlanOption& option) const {
    const std::string& constraint = option.obstacles.front().constraint;
    if (constraint == "memory") return static_cast<double>(option.weights_bytes);
    if (constraint == "context") return -option.max_model_len;
    if (constraint == "deadline") return option.hours.value;
    if (constraint == "budget") return option.cost() ? option.cost()->value : HUGE_VAL;
    double missing = 0;
    for (const auto& [task, least] : constraints_.min_scores) {
      const auto score = option.scores.find(task);
      if (score == option.scores.end() || score->second.value < least) {
        missing += score == option.scores.end() ? 1 : 1 - score->second.value / least;
      }
    }
    return missing;
  }

  // Names each constraint that alone keeps out some option, with the option that comes closest.
  void explain_obstacles() {
    text_ = "Nothing meets the constraints.\n";
    std::map<std::string, const PlanOption*> closest;
    for (const PlanOption& option : answer_.options) {
      const std::string& constraint = option.obstacles.front().constraint;
      if (constraint != option.obstacles.back().constraint) continue;
      const PlanOption*& kept = closest.try_emplace(constraint, &option).first->second;
      if (shortfall(option) < shortfall(*kept)) kept = &option;
    }
    // That some option is too large is no news while others fit.
    for (const auto& [constraint, option] : closest) {
      if (option->fits || !best_.fits) explain(fmt::format("In the way: {}", flag_of(constraint)), *option);
    }
    if (std::ranges::count(text_, '\n') == 1) explain("No single constraint is in the way. Closest", best_);
  }

  static std::string flag_of(std::string constraint) {
    if (constraint == "support") return "what the engine supports";
    if (constraint == "memory" || constraint == "context") return constraint;
    std::ranges::replace(constraint, '_', '-');
    return "--" + constraint;
  }

  void explain(const std::string& heading, const PlanOption& option) {
    text_ += fmt::format("  {}\n    {}\n", heading, option.fits ? option_summary(option) : option_title(option));
    for (const Obstacle& obstacle : option.obstacles) text_ += fmt::format("    but {}\n", obstacle.reason);
  }

  const Constraints& constraints_;
  const PlanAnswer& answer_;
  const PlanOption& best_;
  std::string text_;
};

}  // namespace

std::string advise(const PlanQuestion& question, const PlanAnswer& answer) { return Adviser(question, answer).write(); }

const PlanOption* fastest_option(const PlanAnswer& answer) {
  const PlanOption* fastest = nullptr;
  for (const PlanOption& option : answer.options) {
    if (option.obstacles.empty() && (fastest == nullptr || option.hours.value < fastest->hours.value))
      fastest = &option;
  }
  return fastest;
}

}  // namespace millrace
