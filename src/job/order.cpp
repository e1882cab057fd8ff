#include "job/order.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "job/prefix_order.h"

namespace millrace {
namespace {

struct RowOutline {
  Trail trail;                   // Without its inquiries.
  std::vector<uint32_t> hashes;  // Of the longest.
  size_t bytes = 0;
  int max_tokens = 0;
  int inquiries = 0;
};

RowOutline outline_row(const OrderRequest& request, RowNumber index) {
  RowOutline outline;
  request.trace(index, outline.trail);
  std::string longest;
  for (Need& need : outline.trail.needs) {
    std::string text = inquiry_text(std::exchange(need.inquiry, {}));
    if (request.model.value_or(need.model) != need.model) continue;
    ++outline.inquiries;
    outline.max_tokens = std::max(outline.max_tokens, need.max_tokens);
    if (text.size() > longest.size()) longest = std::move(text);
  }
  outline.hashes = prefix_hashes(longest);
  outline.bytes = longest.size();
  return outline;
}

// By the answer's limit, then by the prompt's length. Both go in powers of two, so similar rows keep their order.
uint16_t urgency_of(const RowOutline& row) {
  return std::bit_width(static_cast<unsigned>(row.max_tokens)) << 8 | std::bit_width(row.bytes / 256);
}

// In tokens of prefill. Most answers end well short of a generous limit.
float work_of(const RowOutline& row, size_t shared_steps) {
  constexpr int kUsualAnswerTokens = 256;
  const size_t own_tokens = (row.bytes - shared_steps * kPrefixStepBytes) / 4;
  return static_cast<float>(own_tokens) +
         static_cast<float>(16 * row.inquiries + 2 * std::min(row.max_tokens, kUsualAnswerTokens));
}

}  // namespace

std::optional<std::vector<PlannedRow>> order_rows(const JobSource& source, const OrderRequest& request) {
  PrefixOrder prefixes(kWindowRows);
  std::vector<PlannedRow> rows;
  const auto take = [&](RowNumber index, const RowOutline& outline) {
    request.note(index, outline.trail, outline.inquiries > 0);
    if (outline.inquiries > 0)
      rows.push_back({index, work_of(outline, prefixes.add(outline.hashes, urgency_of(outline)))});
  };
  const auto look = [&](RowNumber index) { return outline_row(request, index); };
  if (!source.sweep(source.rows, request.first, request.end, look, take, request.should_stop)) return std::nullopt;
  if (request.keeps_input_order) return rows;
  std::vector<PlannedRow> ordered;
  ordered.reserve(rows.size());
  for (const uint32_t place : std::move(prefixes).finish()) ordered.push_back(rows[place]);
  return ordered;
}

}  // namespace millrace
