// Choosing the cells that may be set side by side.
#pragma once

#include <algorithm>
#include <map>
#include <tuple>
#include <type_traits>
#include <vector>

#include "report/results.h"

namespace millrace::report {

using Cells = std::vector<const Cell*>;

template <typename T, typename Test>
std::vector<const T*> where(std::vector<const T*> entries, Test test) {
  std::erase_if(entries, [&test](const T* entry) { return !test(*entry); });
  return entries;
}

// Groups, and entries within them, are in the order in which they first occur.
template <typename T, typename Key>
std::vector<std::vector<const T*>> group_by(const std::vector<const T*>& entries, Key key) {
  std::map<std::decay_t<decltype(key(*entries[0]))>, size_t> places;
  std::vector<std::vector<const T*>> groups;
  for (const T* entry : entries) {
    const auto [place, is_new] = places.try_emplace(key(*entry), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(entry);
  }
  return groups;
}

template <typename T>
std::vector<const T*> pointers_to(const std::vector<T>& entries) {
  std::vector<const T*> pointers;
  pointers.reserve(entries.size());
  for (const T& entry : entries) pointers.push_back(&entry);
  return pointers;
}

template <typename T>
std::vector<Setup> setups_of(const std::vector<const T*>& entries) {
  std::vector<Setup> setups;
  setups.reserve(entries.size());
  for (const T* entry : entries) setups.push_back(entry->setup);
  return setups;
}

// Keys for group_by.
inline auto by_setup(const Cell& cell) { return cell.setup; }
inline auto by_traffic(const Cell& cell) { return cell.traffic; }
inline auto by_setup_and_traffic(const Cell& cell) { return std::pair(cell.setup, cell.traffic); }
inline auto by_device(const Cell& cell) { return cell.setup.device; }
inline auto by_model(const Cell& cell) { return std::pair(cell.setup.model, cell.setup.random_weights); }
inline auto by_model_and_device(const Cell& cell) { return std::pair(by_model(cell), cell.setup.device); }

// Those without a fault, by model, device and format. Of cells that repeat a setup and a load, that one stands
// whose number of requests is the most usual for the load, and else the last.
Cells sound_cells(const Results& results);

// Those of the load that the most setups were given, preferring one that generates text for many users at once.
Cells of_most_shared_load(const Cells& cells);

// Those that show one user's speed, under the most shared load of that kind.
Cells single_streams(const Cells& cells);

// Each setup's cell of the highest throughput, among those with the lengths of the most shared load.
Cells at_their_best(const Cells& cells);

// The cheapest if all have a cost, else the one of the highest throughput. `cells` is not empty.
const Cell& best_buy(const Cells& cells);
bool all_have_costs(const Cells& cells);

// Whether a score measured on one speaks for the other: the same real weights, in the same format and with the same
// cache.
bool same_answers(const Setup& left, const Setup& right);

}  // namespace millrace::report
