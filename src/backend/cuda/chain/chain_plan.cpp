#include "backend/cuda/chain/chain_plan.h"

#include <algorithm>
#include <cmath>

namespace millrace::cuda {
namespace {

// This leaves room for the kernel's small arrays, and for the blocks of the attention that follows.
constexpr int kChainSharedBytes = 208 * 1024;
constexpr int kFewestStages = 5;

// How much of the memory's time is asked for at once. Full queues double the time of every small load, so there is less
// before a link has begun, and least while the attention, which is all small loads, runs before the first.
constexpr double kSecondsInFlight = 2.4e-6;
constexpr double kSecondsBeforeLink = 1.2e-6;
constexpr double kSecondsBeforeChain = 0.6e-6;

}  // namespace

bool takes_chains(const Target& target, int rows) {
  return target.kernels == Kernels::sm90 && !target.deterministic && rows == 1;
}

// Every block norms the row for itself, so none may change the residual meanwhile.
bool can_chain(const Target& target, const AddNorm& norm) {
  return takes_chains(target, norm.residual.rows) && norm.delta.data == nullptr && norm.weight != nullptr &&
         norm.out.data != norm.residual.data;
}

bool can_chain(const AddNorm& norm, const Linear& linear) {
  return linear.in.data == norm.out.data && linear.in.dtype == norm.out.dtype && linear.in.rows == norm.out.rows &&
         linear.in.cols == norm.out.cols && linear.out.data != norm.residual.data;
}

std::optional<ChainPlan> plan_chain(const Target& target, std::span<const Link> links,
                                    std::span<const ChainedShape> weights) {
  if (links.size() > kMostLinks) return std::nullopt;
  ChainPlan plan;
  int units = 0;
  for (size_t i = 0; i < links.size(); ++i) {
    const Tensor& in = links[i].linear.in;
    if (!takes_chains(target, in.rows) || weights[i].is_tiled != weights[0].is_tiled) return std::nullopt;
    const int norm_bytes =
        links[i].has_norm() ? static_cast<int>(sizeof(float)) * round_up(in.cols, kChainBlockCols) : 0;
    plan.input_bytes = std::max(plan.input_bytes, chain_row_bytes(in.cols) + norm_bytes);
    plan.stage_bytes = std::max(plan.stage_bytes, weights[i].stage_bytes);
    plan.first_block[i] = units % target.sm_count;
    units += weights[i].units;
  }
  plan.stages = (kChainSharedBytes - plan.input_bytes) / plan.stage_bytes;
  if (plan.stages < kFewestStages) return std::nullopt;
  const double stage_seconds = 1.0 * plan.stage_bytes * target.sm_count / target.bytes_per_s;
  const auto stages_for = [&](double seconds) {
    return std::min(static_cast<int>(std::ceil(seconds / stage_seconds)), plan.stages);
  };
  plan.stages_in_flight = stages_for(kSecondsInFlight);
  plan.in_flight_before_link = stages_for(kSecondsBeforeLink);
  plan.in_flight_before_chain = stages_for(kSecondsBeforeChain);
  return plan;
}

}  // namespace millrace::cuda
