// Drawing tokens. Nothing is sorted and the logits are never copied or changed: a bitmap in shared memory hides the
// tokens that are masked or edited, and the edited ones are then visited from their list.
#include "backend/cuda/device/launch.cuh"
#include "backend/cuda/output/logits.cuh"
#include "backend/cuda/output/output_ops.h"
#include "backend/cuda/output/sampling_plan.h"

namespace millrace::cuda {
namespace {

constexpr int kPlainDrawThreads = kDrawStep / 16;
constexpr int kFilterThreads = 1024;
constexpr int kShortlistTokens = 2048;
constexpr Rank kPoisonedRank = ~Rank{0};  // Beats every token.

struct SampleArgs {
  const float* logits;
  int vocab;
  float soft_cap;
  std::byte* plan;
  Token* out;
};

// Tokens [begin, end) of a draw's row, after the bias, the penalties and the mask.
class EditedRow {
 public:
  __device__ EditedRow(const SampleArgs& args, const Draw& draw, int begin, int end)
      : draw_(draw),
        row_{args.logits + static_cast<size_t>(draw.row) * args.vocab, args.soft_cap},
        edits_(reinterpret_cast<const LogitEdit*>(args.plan + draw.edits_at)),
        mask_(draw.mask_at == 0 ? nullptr : reinterpret_cast<const uint32_t*>(args.plan + draw.mask_at)),
        begin_(begin),
        end_(end) {
    extern __shared__ uint32_t unedited_tokens[];
    if (mask_ == nullptr && draw.edit_count == 0) return;
    for (int word = threadIdx.x; word < ceil_div(end - begin, 32); word += blockDim.x) {
      unedited_tokens[word] = mask_ == nullptr ? ~0U : mask_[begin / 32 + word];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < draw.edit_count; i += blockDim.x) {
      const Token token = edits_[i].token;
      if (token >= begin && token < end) atomicAnd(&unedited_tokens[(token - begin) / 32], ~(1U << (token % 32)));
    }
    __syncthreads();
    unedited_ = unedited_tokens;
  }

  // As LogitRow::scan.
  template <typename Visit, typename AfterStep>
  __device__ __forceinline__ bool scan(Visit visit, AfterStep after_step) const {
    const bool finite = row_.scan(begin_, end_, unedited_, visit, after_step);
    for (int i = threadIdx.x; i < draw_.edit_count; i += blockDim.x) {
      const LogitEdit edit = edits_[i];
      if (edit.token < begin_ || edit.token >= end_) continue;
      if (mask_ == nullptr || ((mask_[edit.token / 32] >> (edit.token % 32)) & 1) != 0) visit(edit.token, edited(edit));
    }
    return finite;
  }

 private:
  // Rounded step by step, so that every pass sees the same bits.
  __device__ float edited(const LogitEdit& edit) const {
    float logit = __fadd_rn(row_.at(edit.token), edit.bias);
    if (edit.generated < 0) return logit;
    logit = logit > 0 ? __fdiv_rn(logit, draw_.repetition_penalty) : __fmul_rn(logit, draw_.repetition_penalty);
    if (edit.generated == 0) return logit;
    return __fsub_rn(logit, fmaf(draw_.frequency_penalty, static_cast<float>(edit.generated), draw_.presence_penalty));
  }

  const Draw& draw_;
  LogitRow row_;
  const LogitEdit* edits_;
  const uint32_t* mask_;
  const uint32_t* unedited_ = nullptr;
  int begin_;
  int end_;
};

__device__ __noinline__ float noisy_score(float logit, float temperature, float uniform) {
  return logit / temperature - logf(-logf(uniform));
}

// The arg max of the noisy scores. A token beats the score s only if 1 - u <= -log u < exp(logit / temperature - s),
// which spares nearly all of them the logarithms.
class GumbelRace {
 public:
  __device__ explicit GumbelRace(const Draw& draw)
      : key_(draw.key), temperature_(draw.temperature), slope_(kLog2E / draw.temperature) {}

  __device__ __forceinline__ void offer(Token token, float logit) {
    const float uniform = sampling_uniform(key_, token);
    if (1 - uniform < fast_exp2(fmaf(logit, slope_, -bar_))) {
      if (leader.offer(token, noisy_score(logit, temperature_, uniform))) leading_logit = logit;
    }
  }

  // The bar stays a little below the warp's best score, to allow for rounding.
  __device__ __forceinline__ void raise_bar() {
    const float best = from_ordered_bits(__reduce_max_sync(kAllLanes, ordered_bits(leader.score)));
    bar_ = kLog2E * best - (0.01F + 4e-6F * fabsf(best));
  }

  Leader leader;
  float leading_logit = 0;

 private:
  uint64_t key_;
  float temperature_;
  float slope_;
  float bar_ = -INFINITY;
};

// Grid: [draws, chunks].
__global__ void __launch_bounds__(kPlainDrawThreads) draw_plain_kernel(SampleArgs args, int chunk) {
  Draw* shared_draw = reinterpret_cast<Draw*>(args.plan) + blockIdx.x;
  const Draw draw = *shared_draw;
  const int begin = static_cast<int>(blockIdx.y) * chunk;
  const EditedRow row(args, draw, begin, min(begin + chunk, args.vocab));
  wait_for_previous_kernel();
  start_next_kernel();

  Leader leader;
  bool finite;
  if (draw.temperature == 0) {
    finite = row.scan([&](Token token, float logit) { leader.offer(token, logit); }, [] {});
  } else {
    GumbelRace race(draw);
    finite = row.scan([&](Token token, float logit) { race.offer(token, logit); }, [&] { race.raise_bar(); });
    leader = race.leader;
  }
  Rank best = block_reduce(finite ? leader.rank() : kPoisonedRank, Rank{0}, Larger{});
  if (threadIdx.x != 0) return;
  if (gridDim.y > 1) {
    atomicMax(&shared_draw->best, best);
    __threadfence();
    if (atomicAdd(&shared_draw->arrived, 1U) + 1 != gridDim.y) return;
    __threadfence();
    best = atomicMax(&shared_draw->best, best);
  }
  args.out[draw.out] = best == 0 || best == kPoisonedRank ? kNoToken : rank_token(best);
}

// The tokens that are still in a filtered draw: those at or above a floor, from a list if they are few.
class Survivors {
 public:
  __device__ Survivors(const EditedRow& row, float first_floor) : floor(first_floor), row_(row) {}

  __device__ __forceinline__ void try_listing() {
    __shared__ int2 shortlist[kShortlistTokens];
    __shared__ int count;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    row_.scan(
        [&](Token token, float logit) {
          if (logit < floor) return;
          const int slot = atomicAdd(&count, 1);
          if (slot < kShortlistTokens) shortlist[slot] = {token, __float_as_int(logit)};
        },
        [] {});
    __syncthreads();
    listed_ = count;
    if (listed_ <= kShortlistTokens) list_ = shortlist;
  }

  template <typename Visit, typename AfterStep>
  __device__ __forceinline__ void scan(Visit visit, AfterStep after_step) const {
    const auto visit_survivor = [&](Token token, float logit) {
      if (logit >= floor) visit(token, logit);
    };
    if (list_ == nullptr) {
      row_.scan(visit_survivor, after_step);
      return;
    }
    for (int i = threadIdx.x; i < listed_; i += blockDim.x) visit_survivor(list_[i].x, __int_as_float(list_[i].y));
  }

  float floor;  // Finite, so that hidden tokens lie below it.

 private:
  const EditedRow& row_;
  const int2* list_ = nullptr;
  int listed_ = 0;
};

// The largest value, to `bits` leading bits, that `count_at_least` finds k times; but at least `floor`.
template <typename Count>
__device__ __forceinline__ float kth_largest(int k, int bits, float floor, Count count_at_least) {
  uint32_t found = 0;
#pragma unroll 1
  for (int bit = 31; bit >= 32 - bits; --bit) {
    const uint32_t trial = found | (1U << bit);
    if (trial <= ordered_bits(floor) || count_at_least(from_ordered_bits(trial)) >= k) found = trial;
  }
  return from_ordered_bits(max(found, ordered_bits(floor)));
}

// Whether top-p keeps a token with this logit. `total` is the mass of all survivors, or 0 to have it summed. Masses
// are integers, so that the order of the list does not matter.
__device__ __forceinline__ bool in_nucleus(const Survivors& survivors, const Draw& draw, float top, float logit,
                                           Rank& total) {
  const float slope = kLog2E / draw.temperature;
  Rank all = 0;
  Rank above = 0;
  survivors.scan(
      [&](Token, float other) {
        const Rank mass = __float2ull_rn(fast_exp2((other - top) * slope) * 0x1p40F);
        all += mass;
        above += other > logit ? mass : 0;
      },
      [] {});
  if (total == 0) total = block_reduce(all, Rank{0}, Sum{});
  above = block_reduce(above, Rank{0}, Sum{});
  return above == 0 || static_cast<double>(above) < static_cast<double>(draw.top_p) * static_cast<double>(total);
}

// A block a draw. Top-p needs no threshold: if the winner among all survivors is in the nucleus, it is also the
// nucleus's winner; if not, the nucleus lies above it and the race is run again there, 1 - log(p) times on average.
__global__ void __launch_bounds__(kFilterThreads) draw_filtered_kernel(SampleArgs args, int first_draw) {
  __shared__ float winning_logit;
  const Draw draw = reinterpret_cast<const Draw*>(args.plan)[first_draw + blockIdx.x];
  const EditedRow row(args, draw, 0, args.vocab);
  wait_for_previous_kernel();
  start_next_kernel();

  float own_top = -INFINITY;
  const bool finite = row.scan([&](Token, float logit) { own_top = fmaxf(own_top, logit); }, [] {});
  const float top = block_reduce(finite ? own_top : NAN, -INFINITY, MaxOrNan{});
  if (!isfinite(top)) {
    if (threadIdx.x == 0) args.out[draw.out] = kNoToken;
    return;
  }

  Survivors survivors(row, fmaxf(-0x1.FFFFFEp127F, top + draw.temperature * logf(fminf(draw.min_p, 1.0F))));
  if (draw.top_k > 0) {
    // If k threads hold a logit this large, so does the row: that leaves few more than k for the exact search.
    survivors.floor =
        kth_largest(draw.top_k, 20, survivors.floor, [&](float bar) { return __syncthreads_count(own_top >= bar); });
    survivors.try_listing();
    survivors.floor = kth_largest(draw.top_k, 32, survivors.floor, [&](float bar) {
      int count = 0;
      survivors.scan([&](Token, float logit) { count += logit >= bar ? 1 : 0; }, [] {});
      return block_reduce(count, 0, Sum{});
    });
  }

  Rank total = 0;
  Rank best;
  while (true) {
    GumbelRace race(draw);
    survivors.scan([&](Token token, float logit) { race.offer(token, logit); }, [&] { race.raise_bar(); });
    best = block_reduce(race.leader.rank(), Rank{0}, Larger{});
    if (draw.top_p >= 1 || best == 0) break;
    if (race.leader.rank() == best) winning_logit = race.leading_logit;
    __syncthreads();
    const float logit = winning_logit;
    if (logit >= top || in_nucleus(survivors, draw, top, logit, total)) break;
    survivors.floor = nextafterf(logit, INFINITY);
  }
  if (threadIdx.x == 0) args.out[draw.out] = best == 0 ? kNoToken : rank_token(best);
}

}  // namespace

void sample(Device& device, Tensor logits, float soft_cap, std::span<const SampleRow> rows, Token* out) {
  if (rows.empty()) return;
  MILLRACE_CHECK(logits.dtype == DType::f32);
  const SamplingPlan plan = plan_sampling(rows, logits.cols, device.target().sm_count);
  const SampleArgs args{static_cast<const float*>(logits.data), logits.cols, soft_cap,
                        device.scratch(plan.bytes.size()), out};
  device.upload(plan.bytes, args.plan);
  const auto bitmap_bytes = [&](int tokens) { return plan.excludes ? ceil_div(tokens, 32) * sizeof(uint32_t) : 0; };
  launch(device, draw_plain_kernel,
         {dim3(plan.plain, ceil_div(logits.cols, plan.chunk)), dim3(kPlainDrawThreads), bitmap_bytes(plan.chunk)}, args,
         plan.chunk);
  launch(device, draw_filtered_kernel, {dim3(plan.filtered), dim3(kFilterThreads), bitmap_bytes(logits.cols)}, args,
         plan.plain);
}

}  // namespace millrace::cuda
