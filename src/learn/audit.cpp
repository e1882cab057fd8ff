#include "learn/audit.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace millrace {
namespace {

double log_factorial(int64_t n) {
  int sign = 0;
  return lgamma_r(static_cast<double>(n + 1), &sign);
}

double log_choose(int64_t n, int64_t k) { return log_factorial(n) - log_factorial(k) - log_factorial(n - k); }

// The first of [first, end) for which `holds` does not, which must then fail for all that follow.
int64_t first_failing(int first, int end, const auto& holds) {
  const auto range = std::views::iota(first, end);
  return first + (std::ranges::partition_point(range, holds) - range.begin());
}

}  // namespace

double Audit::chance_of_at_most(int64_t found, int64_t marked) const {
  const int64_t unmarked = population - marked;
  const double samples = log_choose(population, size);
  double chance = 0;
  for (int64_t count = std::max<int64_t>(size - unmarked, 0); count <= std::min({found, marked, size}); ++count)
    chance += std::exp(log_choose(marked, count) + log_choose(unmarked, size - count) - samples);
  return chance;
}

// The walk passes too many exactly if the first `allowed + 1 + tolerated` faults hold at most `tolerated` sampled ones.
int64_t Audit::tolerated_faults(int64_t allowed, double risk) const {
  if (allowed >= population - size) return size;
  const auto is_safe = [&](int tolerated) { return chance_of_at_most(tolerated, allowed + 1 + tolerated) <= risk; };
  return first_failing(0, static_cast<int>(size), is_safe) - 1;
}

int64_t Audit::fewest_marked(int64_t found, double risk) const {
  const auto is_too_few = [&](int marked) { return 1 - chance_of_at_most(found - 1, marked) <= risk; };
  return first_failing(static_cast<int>(found), static_cast<int>(population - size + found), is_too_few);
}

int64_t Audit::most_marked(int64_t found, double risk) const {
  const auto is_possible = [&](int marked) { return chance_of_at_most(found, marked) > risk; };
  return first_failing(static_cast<int>(found), static_cast<int>(population - size + found + 1), is_possible) - 1;
}

}  // namespace millrace
