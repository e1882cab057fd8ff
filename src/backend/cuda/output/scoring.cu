// Log-probabilities, and the sums of rows that embeddings are pooled from.
#include "backend/cuda/device/launch.cuh"
#include "backend/cuda/output/logits.cuh"
#include "backend/cuda/output/output_ops.h"
#include "backend/cuda/output/sampling_plan.h"

namespace millrace::cuda {
namespace {

// The same for every batch, so that a row's sum is too.
constexpr int kLogprobThreads = 1024;
constexpr int kSumWarps = 16;

// The best token below `taken` among those that LogitRow::scan gave to the same thread.
__device__ Rank next_of_same_thread(const LogitRow& row, int vocab, Rank taken) {
  const int first = rank_token(taken) / 4 % kLogprobThreads * 4;
  Rank best = 0;
  for (int i = threadIdx.x; i / 4 * 4 * kLogprobThreads < vocab; i += kLogprobThreads) {
    const Token token = first + i / 4 * 4 * kLogprobThreads + i % 4;
    const Rank rank = token < vocab ? make_rank(row.at(token), token) : 0;
    if (rank < taken && rank > best) best = rank;
  }
  return block_reduce(best, Rank{0}, Larger{});
}

__global__ void __launch_bounds__(kLogprobThreads)
    log_probabilities_kernel(const float* logits, int vocab, float soft_cap, const LogprobQuery* queries,
                             const Token* sampled, TokenLogprob* out) {
  const LogprobQuery query = queries[blockIdx.x];
  const Token* targets = reinterpret_cast<const Token*>(queries + gridDim.x) + query.first_target;
  const LogitRow row{logits + static_cast<size_t>(query.row) * vocab, soft_cap};
  out += query.first_out;
  wait_for_previous_kernel();
  start_next_kernel();

  Leader leader;
  float mass = 0;  // Relative to the leader's.
  const bool finite = row.scan(
      0, vocab, nullptr,
      [&](Token token, float logit) {
        const float ratio = fast_exp2(-kLog2E * fabsf(logit - leader.score));
        mass = leader.offer(token, logit) ? fmaf(mass, ratio, 1.0F) : mass + ratio;
      },
      [] {});
  const float top = block_reduce(finite ? leader.score : NAN, -INFINITY, MaxOrNan{});
  const float log_mass = logf(block_reduce(mass * expf(leader.score - top), 0.0F, Sum{}));

  for (int i = threadIdx.x; i < query.targets; i += kLogprobThreads) {
    const Token token = targets[i] < 0 ? sampled[-1 - targets[i]] : targets[i];
    out[i] = {token, token >= 0 && token < vocab ? row.at(token) - top - log_mass : NAN};
  }

  Rank own = isnan(top) ? 0 : leader.rank();
  for (int i = 0; i < query.top; ++i) {
    const Rank best = block_reduce(own, Rank{0}, Larger{});
    if (threadIdx.x == 0) {
      out[query.targets + i] = {rank_token(best), best == 0 ? NAN : rank_score(best) - top - log_mass};
    }
    if (best == 0 || i + 1 == query.top) continue;
    const Rank next = next_of_same_thread(row, vocab, best);
    if (own == best) own = next;
  }
}

// Grid: [ranges, columns / 64]. A lane takes two columns, a warp every kSumWarps-th row.
template <typename T>
__global__ void __launch_bounds__(kSumWarps * 32)
    sum_rows_kernel(const uint32_t* in, int pairs, const RowRange* ranges, double* out) {
  __shared__ double2 partial[kSumWarps][32];
  const RowRange range = ranges[blockIdx.x];
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const int pair = blockIdx.y * 32 + lane;
  wait_for_previous_kernel();
  start_next_kernel();

  double2 sum = {0, 0};
  for (int row = warp; row < range.count && pair < pairs; row += kSumWarps) {
    const float2 values = unpack2<T>(in[static_cast<size_t>(range.first + row) * pairs + pair]);
    sum.x += rint(values.x * 0x1p24);
    sum.y += rint(values.y * 0x1p24);
  }
  partial[warp][lane] = sum;
  __syncthreads();
  if (warp != 0 || pair >= pairs) return;
  for (int other = 1; other < kSumWarps; ++other) {
    sum.x += partial[other][lane].x;
    sum.y += partial[other][lane].y;
  }
  out += (static_cast<size_t>(blockIdx.x) * pairs + pair) * 2;
  out[0] = sum.x * 0x1p-24;
  out[1] = sum.y * 0x1p-24;
}

template <typename T>
const T* upload_to_scratch(Device& device, std::span<const std::byte> bytes) {
  std::byte* scratch = device.scratch(bytes.size());
  device.upload(bytes, scratch);
  return reinterpret_cast<const T*>(scratch);
}

}  // namespace

void log_probabilities(Device& device, Tensor logits, float soft_cap, std::span<const LogprobRow> rows,
                       const Token* sampled, TokenLogprob* out) {
  if (rows.empty()) return;
  MILLRACE_CHECK(logits.dtype == DType::f32);
  const auto* queries = upload_to_scratch<LogprobQuery>(device, plan_log_probabilities(rows));
  launch(device, log_probabilities_kernel, {dim3(rows.size()), dim3(kLogprobThreads)},
         static_cast<const float*>(logits.data), logits.cols, soft_cap, queries, sampled, out);
}

void sum_rows(Device& device, Tensor in, std::span<const RowRange> ranges, double* out) {
  if (ranges.empty()) return;
  MILLRACE_CHECK(in.cols % 2 == 0);
  const auto* uploaded = upload_to_scratch<RowRange>(device, std::as_bytes(ranges));
  with_half_type(in.dtype, [&]<typename T>(T) {
    launch(device, sum_rows_kernel<T>, {dim3(ranges.size(), ceil_div(in.cols, 64)), dim3(kSumWarps * 32)},
           static_cast<const uint32_t*>(in.data), in.cols / 2, uploaded, out);
  });
}

}  // namespace millrace::cuda
