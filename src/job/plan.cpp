#include "job/plan.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/log.h"
#include "base/progress.h"
#include "base/thread_pool.h"
#include "job/prefix_order.h"

namespace millrace {
namespace {

struct RowOutline {
  std::vector<uint32_t> hashes;
  std::optional<Digest> twin;
  size_t bytes = 0;
  int max_tokens = 0;
  bool is_blank = false;
};

struct TwinCandidate {
  Digest digest;
  uint32_t index;

  auto operator<=>(const TwinCandidate&) const = default;
};

RowOutline outline_row(const JobTask& task, RowNumber row) {
  try {
    const RowSketch sketch = task.sketch(row);
    return {prefix_hashes(sketch.text), sketch.twin, sketch.text.size(), sketch.max_tokens, sketch.is_blank};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid_request) throw;
    return {};  // It fails again, and is recorded, when its turn comes.
  }
}

// By the answer's limit, then by the prompt's length. Both go in powers of two, so similar rows keep their order.
uint16_t urgency_of(const RowOutline& row) {
  return std::bit_width(static_cast<unsigned>(row.max_tokens)) << 8 | std::bit_width(row.bytes / 256);
}

// In tokens of prefill. Most answers end well short of a generous limit.
float work_of(const RowOutline& row, size_t shared_steps) {
  constexpr int kUsualAnswerTokens = 256;
  const size_t own_tokens = (row.bytes - shared_steps * kPrefixStepBytes) / 4;
  return static_cast<float>(16 + own_tokens + 2 * std::min(row.max_tokens, kUsualAnswerTokens));
}

// Fills in the plan's twins, and returns which of `rows` they are.
std::vector<bool> find_twins(std::vector<TwinCandidate> candidates, std::span<const RowNumber> rows, Plan& plan) {
  std::ranges::sort(candidates);
  std::vector<bool> is_twin(rows.size());
  std::vector<std::pair<RowNumber, RowNumber>> pairs;
  for (size_t i = 0, first = 0; i < candidates.size(); ++i) {
    if (candidates[i].digest != candidates[first].digest) first = i;
    if (first == i) continue;
    is_twin[candidates[i].index] = true;
    pairs.emplace_back(rows[candidates[first].index], rows[candidates[i].index]);
  }
  std::ranges::sort(pairs);
  for (const auto& [original, twin] : pairs) {
    plan.originals.push_back(original);
    plan.twins.push_back(twin);
  }
  return is_twin;
}

}  // namespace

std::span<const RowNumber> Plan::twins_of(RowNumber row) const {
  const auto found = std::ranges::equal_range(originals, row);
  return std::span(twins).subspan(found.begin() - originals.begin(), found.size());
}

double total_work(std::span<const PlannedRow> rows) {
  double work = 0;
  for (const PlannedRow& row : rows) work += row.work;
  return work;
}

std::optional<Plan> make_plan(const JobSource& source, std::span<const RowNumber> rows,
                              const std::function<bool()>& should_stop) {
  ThreadPool pool(row_thread_count());
  Progress progress("Planning", std::ssize(rows), "rows");
  PrefixOrder prefixes;
  std::vector<TwinCandidate> candidates;
  std::vector<float> work;
  int64_t blank_rows = 0;
  int64_t first_blank_line = 0;
  candidates.reserve(rows.size());
  work.reserve(rows.size());
  while (work.size() < rows.size()) {
    if (should_stop()) return std::nullopt;
    const auto batch = first_batch(rows.subspan(work.size()), [&](RowNumber row) { return source.input.size(row); });
    std::vector<RowOutline> outlines(batch.size());
    pool.parallel_for(std::ssize(batch), [&](int64_t i, int) { outlines[i] = outline_row(*source.task, batch[i]); });
    for (const RowOutline& outline : outlines) {
      if (outline.is_blank && blank_rows++ == 0) first_blank_line = source.input.line(rows[work.size()]);
      if (outline.twin) candidates.push_back({*outline.twin, static_cast<uint32_t>(work.size())});
      work.push_back(work_of(outline, prefixes.add(outline.hashes, urgency_of(outline))));
    }
    progress.advance(std::ssize(batch));
  }
  if (blank_rows > 0) {
    log_warning("the prompt's columns are empty in {} of the rows (the first at line {}). They are run as they are.",
                format_count(blank_rows), first_blank_line);
  }

  Plan plan;
  const std::vector<bool> is_twin = find_twins(std::move(candidates), rows, plan);
  plan.order.reserve(rows.size() - plan.twins.size());
  for (const uint32_t index : std::move(prefixes).finish()) {
    if (!is_twin[index]) plan.order.push_back({rows[index], work[index]});
  }
  return plan;
}

}  // namespace millrace
