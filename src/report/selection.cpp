#include "report/selection.h"

#include "report/names.h"

namespace millrace::report {

Cells sound_cells(const Results& results) {
  Cells chosen;
  const Cells faultless = where(pointers_to(results.cells), [](const Cell& cell) { return cell.fault.empty(); });
  const auto exact_load = [](const Cell* cell) { return std::pair(cell->traffic, cell->requests.value); };
  std::map<std::pair<Traffic, double>, int> takers;
  for (const Cell* cell : faultless) ++takers[exact_load(cell)];
  for (const Cells& repeats : group_by(faultless, by_setup_and_traffic)) {
    chosen.push_back(
        std::ranges::max(repeats, {}, [&](const Cell* cell) { return std::pair(takers[exact_load(cell)], cell); }));
  }
  Cells ordered;
  for (const Cells& model : group_by(chosen, by_model)) {
    for (Cells& device : group_by(model, by_device)) {
      std::ranges::sort(device, {}, [](const Cell* cell) {
        return std::tuple(format_rank(cell->setup), cell->setup, cell->traffic);
      });
      ordered.insert(ordered.end(), device.begin(), device.end());
    }
  }
  return ordered;
}

Cells of_most_shared_load(const Cells& cells) {
  if (cells.empty()) return {};
  return std::ranges::max(group_by(cells, by_traffic), {}, [](const Cells& group) {
    const Traffic& load = group[0]->traffic;
    const bool generates = load.output_len > 1;
    return std::tuple(group.size() > 1, generates, load.users != 1, group.size(), load.name.empty(), load.users,
                      load.request_rate, load.output_len);
  });
}

Cells single_streams(const Cells& cells) {
  return of_most_shared_load(where(cells, [](const Cell& cell) { return cell.traffic.users == 1 && cell.user_rate; }));
}

Cells at_their_best(const Cells& cells) {
  if (cells.empty()) return {};
  const std::string lengths = describe_lengths(of_most_shared_load(cells)[0]->traffic);
  const Cells alike = where(cells, [&lengths](const Cell& cell) { return describe_lengths(cell.traffic) == lengths; });
  Cells best;
  for (const Cells& setup : group_by(alike, by_setup)) {
    best.push_back(std::ranges::max(setup, {}, [](const Cell* cell) { return cell->output_rate.value; }));
  }
  return best;
}

bool all_have_costs(const Cells& cells) {
  return std::ranges::all_of(cells, [](const Cell* cell) { return cell->cost.known; });
}

const Cell& best_buy(const Cells& cells) {
  const bool priced = all_have_costs(cells);
  return *std::ranges::min(cells, {}, [priced](const Cell* cell) {
    return std::pair(priced ? cell->cost.value : 0, -cell->output_rate.value);
  });
}

bool same_answers(const Setup& left, const Setup& right) {
  const auto key = [](const Setup& setup) {
    return std::tuple(setup.model, setup.revision, setup.quantization, setup.fp8_cache,
                      setup.is_server ? setup.device : "");
  };
  return !left.random_weights && !right.random_weights && key(left) == key(right);
}

}  // namespace millrace::report
