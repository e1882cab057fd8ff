#include "backend/cuda/lora/lora_plan.h"

#include <algorithm>

namespace millrace::cuda {
namespace {

// Appends `matrix`, [rows, cols], padded with zeros.
void append_padded(std::vector<float>& values, std::span<const float> matrix, size_t rows, size_t cols,
                   size_t padded_rows, size_t padded_cols) {
  MILLRACE_CHECK(matrix.size() == rows * cols);
  const size_t at = values.size();
  values.resize(at + padded_rows * padded_cols);
  for (size_t row = 0; row < rows; ++row) {
    std::ranges::copy(matrix.subspan(row * cols, cols), values.data() + at + row * padded_cols);
  }
}

void append_adapter(LoraPlan& plan, std::span<const LoraMatrix* const> matrices) {
  LoraAdapter adapter{.a_at = plan.values.size(),
                      .first_target = static_cast<int>(plan.targets.size()),
                      .targets = static_cast<int>(matrices.size())};
  for (const LoraMatrix* matrix : matrices) {
    append_padded(plan.values, matrix->a, matrix->rank, plan.inputs, round_up(matrix->rank, kLoraRankStep),
                  plan.inputs);
  }
  for (const LoraMatrix* matrix : matrices) {
    const int rank = round_up(matrix->rank, kLoraRankStep);
    plan.targets.push_back({plan.values.size(), adapter.rank, rank, matrix->first_output, matrix->outputs});
    append_padded(plan.values, matrix->b, matrix->outputs, matrix->rank, matrix->outputs, rank);
    adapter.rank += rank;
  }
  plan.adapters.push_back(adapter);
  plan.max_rank = std::max(plan.max_rank, adapter.rank);
}

}  // namespace

LoraPlan plan_lora(std::span<const LoraMatrix> matrices) {
  LoraPlan plan;
  std::vector<std::vector<const LoraMatrix*>> by_adapter;
  for (const LoraMatrix& matrix : matrices) {
    MILLRACE_CHECK(matrix.adapter >= 0 && matrix.rank > 0);
    by_adapter.resize(std::max<size_t>(by_adapter.size(), matrix.adapter + 1));
    by_adapter[matrix.adapter].push_back(&matrix);
    plan.inputs = static_cast<int>(matrix.a.size() / matrix.rank);
  }
  for (const auto& own : by_adapter) append_adapter(plan, own);
  return plan;
}

}  // namespace millrace::cuda
