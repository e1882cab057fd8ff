#include "backend/host/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"

namespace millrace {
namespace {

constexpr float kForbidden = -std::numeric_limits<float>::infinity();

// Folds `values` into a few running results side by side, which the compiler turns into vector code.
template <typename Fold>
float fold_lanes(std::span<const float> values, float start, Fold fold) {
  std::array<float, 16> lanes{};
  lanes.fill(start);
  for (; values.size() >= lanes.size(); values = values.subspan(lanes.size())) {
#pragma GCC unroll 16
    for (size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane] = fold(lanes[lane], values[lane]);
  }
  return std::accumulate(lanes.begin(), lanes.end(), std::accumulate(values.begin(), values.end(), start, fold), fold);
}

float best_score(std::span<const float> scores) {
  return fold_lanes(scores, kForbidden, [](float best, float score) { return best > score ? best : score; });
}

// Zero times an infinity or a NaN is NaN.
bool are_finite(std::span<const float> values) {
  return fold_lanes(values, 0, [](float sum, float value) { return sum + 0 * value; }) == 0;
}

// The arg max of score / temperature + Gumbel noise. Noise above `gap` needs 1 - uniform < exp(-gap), which rules
// nearly every token out without a logarithm.
Token gumbel_arg_max(std::span<const float> scores, Token best, float lowest, const SampleRow& row) {
  constexpr double kFarGap = 6;
  constexpr float kFarUniform = 0.9975F;  // Below 1 - exp(-kFarGap).
  const double inverse_temperature = 1.0 / row.temperature;
  const auto noise = [](double uniform) { return -std::log(-std::log(uniform)); };
  Token winner = best;
  double record = noise(sampling_uniform(row.key, best));
  for (Token token = 0; token < std::ssize(scores); ++token) {
    if (scores[token] < lowest) continue;
    const double score = (double{scores[token]} - scores[best]) * inverse_temperature;
    const float uniform = sampling_uniform(row.key, token);
    if (record - score > kFarGap && uniform < kFarUniform) continue;
    const double value = score + noise(uniform);
    if (value > record || (value == record && token < winner)) {
      record = value;
      winner = token;
    }
  }
  return winner;
}

}  // namespace

// False if any logit is not finite.
bool Sampler::load(std::span<const float> logits, float soft_cap) {
  scores_.assign(logits.begin(), logits.end());
  if (soft_cap != 0) {
    for (float& score : scores_) score = soft_cap * std::tanh(score / soft_cap);
  }
  return are_finite(logits);
}

void Sampler::adjust(const SampleRow& row) {
  for (const LogitBias& bias : row.biases) scores_.at(bias.token) += bias.bias;
  for (const TokenCount& seen : row.history) {
    float& score = scores_.at(seen.token);
    score = score > 0 ? score / row.repetition_penalty : score * row.repetition_penalty;
    if (seen.generated > 0) score -= row.frequency_penalty * static_cast<float>(seen.generated) + row.presence_penalty;
    // An extreme penalty must not turn a token into one that the mask forbids.
    score = std::clamp(score, std::numeric_limits<float>::lowest(), std::numeric_limits<float>::max());
  }
  if (row.mask.empty()) return;
  MILLRACE_CHECK(row.mask.size() * 32 >= scores_.size());
  for (size_t token = 0; token < scores_.size(); ++token) {
    if ((row.mask[token / 32] >> (token % 32) & 1) == 0) scores_[token] = kForbidden;
  }
}

// The score of the last of the fewest best candidates whose weights reach `mass`: a bisection, with no full sort.
float Sampler::nucleus_edge(double mass) {
  auto first = candidates_.begin();
  auto last = candidates_.end();
  while (last - first > 1) {
    const auto middle = first + (last - first) / 2;
    std::ranges::nth_element(first, middle, last, std::ranges::greater(), &Candidate::score);
    double upper = 0;
    for (auto candidate = first; candidate != middle; ++candidate) upper += candidate->weight;
    if (upper >= mass) {
      last = middle;
    } else {
      mass -= upper;
      first = middle;
    }
  }
  return first->score;
}

// The score below which min-p, top-k or top-p drops a token.
float Sampler::lowest_kept(const SampleRow& row, float best) {
  float lowest = std::numeric_limits<float>::lowest();
  if (row.min_p > 0) lowest = std::max(lowest, best + row.temperature * std::log(row.min_p));
  if (row.top_k <= 0 && row.top_p >= 1) return lowest;

  candidates_.clear();
  for (const float score : scores_) {
    if (score >= lowest) candidates_.push_back({score});
  }
  if (row.top_k > 0 && row.top_k < std::ssize(candidates_)) {
    const auto last = candidates_.begin() + row.top_k - 1;
    std::ranges::nth_element(candidates_, last, std::ranges::greater(), &Candidate::score);
    lowest = last->score;
    std::erase_if(candidates_, [lowest](const Candidate& candidate) { return candidate.score < lowest; });
  }
  if (row.top_p >= 1) return lowest;

  double total = 0;
  for (Candidate& candidate : candidates_) {
    candidate.weight = std::exp((candidate.score - best) / row.temperature);
    total += candidate.weight;
  }
  // Together, tokens this light weigh less than what top-p drops.
  const double negligible = (1 - row.top_p) * total / static_cast<double>(candidates_.size() + 1);
  std::erase_if(candidates_, [negligible](const Candidate& candidate) { return candidate.weight < negligible; });
  return nucleus_edge(row.top_p * total);
}

Token Sampler::draw(std::span<const float> logits, float soft_cap, const SampleRow& row) {
  if (!load(logits, soft_cap)) return kNoToken;
  adjust(row);
  const auto best =
      static_cast<Token>(std::find(scores_.begin(), scores_.end(), best_score(scores_)) - scores_.begin());
  if (scores_[best] == kForbidden) return kNoToken;
  if (row.temperature == 0) return best;
  return gumbel_arg_max(scores_, best, lowest_kept(row, scores_[best]), row);
}

void Sampler::log_probabilities(std::span<const float> logits, float soft_cap, const LogprobRow& row,
                                const Token* sampled, TokenLogprob* out) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const bool finite = load(logits, soft_cap);
  const float best = best_score(scores_);
  double total = 0;
  for (const float score : scores_) total += std::exp(score - best);
  const double log_total = best + std::log(total);
  const auto result = [&](Token token) {
    return TokenLogprob{token, finite && token != kNoToken ? static_cast<float>(scores_.at(token) - log_total) : kNan};
  };
  for (const Token target : row.targets) *out++ = result(resolve_pending(target, sampled));

  std::vector<Token> top;
  for (Token token = 0; row.top > 0 && finite && token < std::ssize(scores_); ++token) {
    if (std::ssize(top) == row.top && scores_[token] <= scores_[top.back()]) continue;
    top.insert(std::ranges::find_if(top, [&](Token kept) { return scores_[kept] < scores_[token]; }), token);
    if (std::ssize(top) > row.top) top.pop_back();
  }
  top.resize(row.top, kNoToken);
  for (const Token token : top) *out++ = result(token);
}

}  // namespace millrace
