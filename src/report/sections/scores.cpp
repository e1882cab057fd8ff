#include "report/sections/scores.h"

#include <fmt/format.h>

namespace millrace::report {

std::vector<Scores> scores_by_test(const Results& results) {
  const Scores sound =
      where(pointers_to(results.scores), [](const Score& score) { return score.value && score.fault.empty(); });
  return group_by(sound, [](const Score& score) { return score.test; });
}

std::string score_label(const Names& names, const Score& score) {
  return joined({names.label(score.setup, {.device = score.setup.is_server}),
                 score.adapter.empty() ? "" : "adapter " + score.adapter});
}

std::string score_text(const Score& score) {
  if (!score.value) return "";
  return score.is_share ? fmt::format("{:.1f}%", score.value.value) : fmt::format("{:.2f}", score.value.value);
}

Cells cells_scored_by(const Cells& cells, const Score& score) {
  return where(cells,
               [&score](const Cell& cell) { return score.adapter.empty() && same_answers(cell.setup, score.setup); });
}

}  // namespace millrace::report
