#include "backend/cuda/output/sampling_plan.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace millrace::cuda {
namespace {

// Dividing by less would overflow, and long before that the noise no longer changes the draw.
constexpr float kLeastTemperature = 1e-25F;
constexpr int kDrawBlocksPerSm = 8;

template <typename T>
size_t append_bytes(std::vector<std::byte>& bytes, std::span<const T> values) {
  const size_t at = bytes.size();
  const auto view = std::as_bytes(values);
  bytes.insert(bytes.end(), view.begin(), view.end());
  return at;
}

std::vector<LogitEdit> merge_edits(const SampleRow& row) {
  std::vector<LogitEdit> edits;
  edits.reserve(row.biases.size() + row.history.size());
  for (const LogitBias& bias : row.biases) edits.push_back({.token = bias.token, .bias = bias.bias});
  if (row.repetition_penalty == 1 && row.frequency_penalty == 0 && row.presence_penalty == 0) return edits;

  std::ranges::sort(edits, {}, &LogitEdit::token);
  for (const TokenCount& seen : row.history) {
    const auto biased = std::span(edits).first(row.biases.size());
    const auto found = std::ranges::lower_bound(biased, seen.token, {}, &LogitEdit::token);
    if (found != biased.end() && found->token == seen.token) {
      found->generated = seen.generated;
    } else {
      edits.push_back({.token = seen.token, .generated = seen.generated});
    }
  }
  return edits;
}

Draw describe_draw(const SampleRow& row, int out, int vocab) {
  return {.key = row.key,
          .row = row.row,
          .out = out,
          .temperature = row.temperature < kLeastTemperature ? 0 : row.temperature,
          .top_k = row.top_k < vocab ? row.top_k : 0,
          .top_p = row.top_p,
          .min_p = row.min_p,
          .repetition_penalty = row.repetition_penalty,
          .frequency_penalty = row.frequency_penalty,
          .presence_penalty = row.presence_penalty};
}

}  // namespace

SamplingPlan plan_sampling(std::span<const SampleRow> rows, int vocab, int sm_count) {
  SamplingPlan plan;
  plan.bytes.resize(rows.size() * sizeof(Draw));
  for (size_t i = 0; i < rows.size(); ++i) {
    const SampleRow& row = rows[i];
    Draw draw = describe_draw(row, static_cast<int>(i), vocab);
    const std::vector<LogitEdit> edits = merge_edits(row);
    draw.edit_count = static_cast<int>(edits.size());
    draw.edits_at = append_bytes(plan.bytes, std::span(edits));
    if (!row.mask.empty()) {
      MILLRACE_CHECK(row.mask.size() >= static_cast<size_t>(ceil_div(vocab, 32)));
      draw.mask_at = append_bytes(plan.bytes, row.mask);
    }
    plan.excludes = plan.excludes || !edits.empty() || !row.mask.empty();

    const bool filtered = draw.temperature > 0 && (draw.top_k > 0 || draw.top_p < 1 || draw.min_p > 0);
    const size_t slot = filtered ? rows.size() - ++plan.filtered : plan.plain++;
    std::memcpy(plan.bytes.data() + slot * sizeof(Draw), &draw, sizeof(Draw));
  }
  const int splits = ceil_div(sm_count * kDrawBlocksPerSm, std::max(plan.plain, 1));
  plan.chunk = round_up(ceil_div(vocab, splits), kDrawStep);
  return plan;
}

std::vector<std::byte> plan_log_probabilities(std::span<const LogprobRow> rows) {
  std::vector<LogprobQuery> queries;
  int targets = 0;
  int results = 0;
  for (const LogprobRow& row : rows) {
    const auto count = static_cast<int>(row.targets.size());
    queries.push_back({row.row, targets, count, row.top, results});
    targets += count;
    results += count + row.top;
  }
  std::vector<std::byte> bytes;
  append_bytes<LogprobQuery>(bytes, queries);
  for (const LogprobRow& row : rows) append_bytes(bytes, row.targets);
  return bytes;
}

}  // namespace millrace::cuda
