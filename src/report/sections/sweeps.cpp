// How figures change along one axis of the load.
#include <fmt/format.h>

#include "report/sections/sections.h"

namespace millrace::report {
namespace {

constexpr double kLevelShare = 0.9;
constexpr size_t kMostCurves = 6;

struct SweptAxis {
  double Traffic::* value;
  const char* title;
};

constexpr SweptAxis kUsersAxis{&Traffic::users, "Requests in flight"};
constexpr SweptAxis kRateAxis{&Traffic::request_rate, "Requests arriving per second"};
constexpr SweptAxis kLengthAxis{&Traffic::input_len, "Prompt length, tokens"};

using Curve = Cells;               // One setup's, in the axis's order.
using Panel = std::vector<Curve>;  // What one chart shows.

Traffic apart_from(const SweptAxis& axis, Traffic traffic) {
  traffic.*axis.value = 0;
  return traffic;
}

Cells cells_in(const Panel& panel) {
  Cells cells;
  for (const Curve& curve : panel) cells.insert(cells.end(), curve.begin(), curve.end());
  return cells;
}

// A straight line across a wide gap would claim what nobody measured. So two points make a curve only where nothing was
// swept further, and a curve beside a much finer one of the same model is left out.
Panel without_coarse_curves(const Panel& curves) {
  constexpr size_t kFineEnough = 5;
  Panel kept;
  for (const Curve& curve : curves) {
    size_t least = 2;
    for (const Curve& other : curves) {
      if (other.size() > 2) least = std::max<size_t>(least, 3);
      if (by_model_and_device(*other[0]) != by_model_and_device(*curve[0])) continue;
      least = std::max(least, std::min((other.size() + 1) / 2, kFineEnough));
    }
    if (curve.size() >= least) kept.push_back(curve);
  }
  return kept;
}

std::vector<Panel> panels_along(const SweptAxis& axis, const Cells& all) {
  const auto rest_of_load = [&axis](const Cell& cell) { return apart_from(axis, cell.traffic); };
  Panel curves = group_by(where(all, [&axis](const Cell& cell) { return cell.traffic.*axis.value > 1e-9; }),
                          [&](const Cell& cell) { return std::pair(cell.setup, rest_of_load(cell)); });
  for (Curve& curve : curves)
    std::ranges::sort(curve, {}, [&axis](const Cell* cell) { return cell->traffic.*axis.value; });

  std::vector<Panel> panels;
  for (const Cells& load : group_by(cells_in(without_coarse_curves(curves)), rest_of_load)) {
    const bool crowded = group_by(load, by_setup).size() > kMostCurves;
    for (const Cells& cells : crowded ? group_by(load, by_model_and_device) : std::vector<Cells>{load}) {
      const Panel panel = group_by(cells, by_setup);
      for (size_t i = 0; i < panel.size(); ++i) {
        if (i % kColors == 0) panels.emplace_back();
        panels.back().push_back(panel[i]);
      }
    }
  }
  return panels;
}

const Cell* peak_of(const Curve& curve) {
  return std::ranges::max(curve, {}, [](const Cell* cell) { return cell->output_rate.value; });
}

// The first cell that comes near the peak. Null if only the last does, as the curve may then rise further.
const Cell* levelling_of(const Curve& curve) {
  const double near_peak = kLevelShare * peak_of(curve)->output_rate.value;
  const Cell* first =
      *std::ranges::find_if(curve, [near_peak](const Cell* cell) { return cell->output_rate.value >= near_peak; });
  return first == curve.back() ? nullptr : first;
}

// The first curve of each format's colour keeps it, and the others take colours that are left.
std::vector<int> colors_of(const Panel& panel) {
  std::vector<int> colors;
  const auto is_taken = [&colors](int color) { return std::ranges::count(colors, color) > 0; };
  for (const Curve& curve : panel) {
    const int own = format_color(curve[0]->setup);
    colors.push_back(is_taken(own) ? -1 : own);
  }
  int spare = 0;
  for (int& color : colors) {
    while (is_taken(spare)) ++spare;
    if (color < 0) color = spare;
  }
  return colors;
}

Chart sweep_chart(const Names& names, const Panel& panel, const SweptAxis& axis, const Metric& metric,
                  Plot::Kind kind) {
  const Cells cells = cells_in(panel);
  const Parts varying = varying_parts(setups_of(cells));
  const std::vector<int> colors = colors_of(panel);

  Plot plot{.kind = kind, .x_title = axis.title};
  bool any_hollow = false;
  bool any_ring = false;
  for (const Curve& curve : panel) {
    const Setup& setup = curve[0]->setup;
    Series series{names.label(setup, varying), colors[&curve - panel.data()]};
    const Cell* ringed = metric.reading == &Cell::output_rate ? levelling_of(curve) : nullptr;
    for (const Cell* cell : curve) {
      const Reading& reading = cell->*metric.reading;
      if (reading)
        series.points.push_back(
            {.x = cell->traffic.*axis.value, .y = reading.value, .hollow = reading.rough, .ringed = cell == ringed});
      any_hollow |= reading.rough;
    }
    any_ring |= ringed != nullptr;
    if (!series.points.empty()) plot.series.push_back(std::move(series));
  }
  return {metric.title,
          joined({shared_circumstances(names, cells, varying, describe(apart_from(axis, cells[0]->traffic))),
                  any_ring ? "A ring marks where throughput levels off." : "",
                  any_hollow ? "Hollow points rest on fewer than 100 samples." : ""},
                 " "),
          std::move(plot)};
}

}  // namespace

Section batch_section(const Evidence& evidence) {
  Section section{"batch", "Batch sweep"};
  const std::vector<Panel> panels =
      panels_along(kUsersAxis, where(evidence.cells, [](const Cell& cell) { return cell.traffic.request_rate == 0; }));
  if (panels.empty()) return section;
  section.say(
      fmt::format("Throughput levels off where it first reaches {:.0f}% of its peak. More requests in flight then "
                  "mostly add latency.",
                  100 * kLevelShare));
  std::vector<Chart> charts;
  Table levels{.columns = {"Setup", "Tokens", "Peak output tokens/s", "Levels off"}};
  Cells shown;
  for (const Panel& panel : panels) {
    charts.push_back(sweep_chart(evidence.names, panel, kUsersAxis, kOutputRate, Plot::Kind::sweep));
    for (const Curve& curve : panel) {
      const Cell* level = levelling_of(curve);
      levels.rows.push_back({evidence.names.label(curve[0]->setup), describe_lengths(curve[0]->traffic),
                             format_reading(peak_of(curve)->output_rate),
                             level != nullptr ? "at " + format_figure(level->traffic.users)
                                              : "still rising at " + format_figure(curve.back()->traffic.users)});
      shown.insert(shown.end(), curve.begin(), curve.end());
    }
  }
  section.add(std::move(charts));
  section.add(std::move(levels));
  section.add(cell_table(evidence.names, shown, {kOutputRate, kOutputRateLimit, kCost, kEnergy, kBusy}));
  return section;
}

Section latency_section(const Evidence& evidence) {
  Section section{"latency", "Latency for each user"};
  Cells shown;
  for (const SweptAxis& axis : {kUsersAxis, kRateAxis}) {
    for (const Panel& panel : panels_along(axis, evidence.cells)) {
      if (section.blocks.empty()) section.say("What one user waits for, as others are added.");
      section.add({sweep_chart(evidence.names, panel, axis, kUserRate, Plot::Kind::sweep),
                   sweep_chart(evidence.names, panel, axis, kTtftTail, Plot::Kind::log_sweep)});
      const Cells cells = cells_in(panel);
      shown.insert(shown.end(), cells.begin(), cells.end());
    }
  }
  section.add(cell_table(evidence.names, shown,
                         {kUserRate, kTtft, kTtftTail, kTpot, kItlTail, kEndToEnd, kEndToEndTail, kGoodput}));
  return section;
}

Section context_section(const Evidence& evidence) {
  Section section{"context", "First token by prompt length"};
  std::vector<Cell> copies;
  for (const Cell* cell : where(evidence.cells, [](const Cell& cell) { return cell.ttft_p50.known; })) {
    Traffic& load = copies.emplace_back(*cell).traffic;
    if (load.users == 1 && load.request_rate == 0)
      load.output_len = 0;  // It cannot delay a lone request's first token.
  }
  Cells timed;
  for (const Cells& repeats : group_by(pointers_to(copies), by_setup_and_traffic)) timed.push_back(repeats.back());
  std::vector<Chart> charts;
  Cells shown;
  for (const Panel& panel : panels_along(kLengthAxis, timed)) {
    charts.push_back(sweep_chart(evidence.names, panel, kLengthAxis, kTtft, Plot::Kind::log_sweep));
    const Cells cells = cells_in(panel);
    shown.insert(shown.end(), cells.begin(), cells.end());
  }
  section.add(std::move(charts));
  section.add(
      cell_table(evidence.names, shown,
                 {kTtft, {"Card's limit, ms", &Cell::ttft_limit}, kTtftTail, {"Cached tokens", &Cell::cached_tokens}}));
  return section;
}

}  // namespace millrace::report
