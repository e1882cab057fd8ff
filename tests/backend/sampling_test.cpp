// The host back ends share one sampler, so the oracle here is a second, naive reading of backend/sampling.h.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <numeric>

#include "backend/suite.h"

namespace millrace::testing {
namespace {

constexpr double kRoundingMargin = 2e-4;

std::vector<double> capped_logits(std::span<const float> logits, double cap) {
  std::vector<double> scores(logits.begin(), logits.end());
  for (double& score : scores) score = cap == 0 ? score : cap * std::tanh(score / cap);
  return scores;
}

bool all_finite(std::span<const float> logits) {
  return std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); });
}

std::vector<Token> best_first(const std::vector<double>& scores) {
  std::vector<Token> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](Token a, Token b) { return scores[a] > scores[b]; });
  return order;
}

// How many of the best tokens survive the filters, when each threshold is eased by `slack`.
size_t kept_count(const std::vector<double>& sorted, const SampleRow& row, double slack) {
  const auto at_least = [&](double edge) {
    return static_cast<size_t>(std::ranges::count_if(sorted, [&](double score) { return score >= edge; }));
  };
  size_t kept = at_least(row.min_p > 0 ? std::min(0.0, std::log(row.min_p) - slack) : -1e300);
  if (row.top_k > 0 && static_cast<size_t>(row.top_k) < kept) kept = at_least(sorted[row.top_k - 1]);
  if (row.top_p >= 1) return kept;
  double mass = 0;
  for (size_t i = 0; i < kept; ++i) mass += std::exp(sorted[i]) * (row.top_p + slack);
  size_t last = 0;
  while (last + 1 < kept && (mass -= std::exp(sorted[last])) > 0) ++last;
  return at_least(sorted[last]);
}

// The tokens that a draw may give: one, unless rounding can tip it.
std::vector<Token> acceptable_tokens(std::span<const float> logits, float cap, const SampleRow& row) {
  if (!all_finite(logits)) return {kNoToken};
  std::vector<double> scores = capped_logits(logits, cap);
  for (const LogitBias& bias : row.biases) scores[bias.token] += bias.bias;
  for (const auto [token, generated] : row.history) {
    scores[token] *= scores[token] > 0 ? 1.0 / row.repetition_penalty : row.repetition_penalty;
    scores[token] -= generated > 0 ? 1.0 * row.frequency_penalty * generated + row.presence_penalty : 0;
  }
  for (size_t token = 0; !row.mask.empty() && token < scores.size(); ++token) {
    if ((row.mask[token / 32] >> token % 32 & 1) == 0) scores[token] = -HUGE_VAL;
  }
  const std::vector<Token> order = best_first(scores);
  if (std::isinf(scores[order[0]])) return {kNoToken};
  if (row.temperature == 0) return {order[0]};

  std::vector<double> sorted(order.size());
  for (size_t i = 0; i < order.size(); ++i) sorted[i] = (scores[order[i]] - scores[order[0]]) / row.temperature;
  std::vector<double> draws(kept_count(sorted, row, kRoundingMargin));
  for (size_t i = 0; i < draws.size(); ++i) {
    draws[i] = sorted[i] - std::log(-std::log(double{sampling_uniform(row.key, order[i])}));
  }
  const double record = std::ranges::max(std::span(draws).first(kept_count(sorted, row, -kRoundingMargin)));
  std::vector<Token> tokens;
  for (size_t i = 0; i < draws.size(); ++i) {
    if (draws[i] >= record - kRoundingMargin) tokens.push_back(order[i]);
  }
  return tokens;
}

struct DrawKind {
  const char* name;
  SampleRow row;
  bool ties = false;  // Logits are whole numbers.
  bool history = false;
  bool biases = false;
  int allowed_in_32 = -1;  // Of the mask; -1: none.
  float spoiler = 0;       // Replaces one logit.
};

std::vector<DrawKind> draw_kinds() {
  const SampleRow all{0, 0.9F, 50, 0.9F, 0.02F, 1.3F, 0.4F, 0.5F};
  return {{"greedy", {}},
          {.name = "greedy ties", .ties = true},
          {"temperature", {.temperature = 0.8F}},
          {"cold", {.temperature = 0.02F}},
          {"hot", {.temperature = 5}},
          {"top_k 1", {.temperature = 1, .top_k = 1}},
          {"top_k 3", {.temperature = 9, .top_k = 3}},
          {"top_k 300", {.temperature = 9, .top_k = 300}},
          {"top_k beyond", {.temperature = 2, .top_k = 200000}},
          {.name = "top_k ties", .row = {.temperature = 9, .top_k = 4}, .ties = true},
          {"top_p", {.temperature = 1, .top_p = 0.6F}},
          {"top_p flat", {.temperature = 6, .top_p = 0.4F}},
          {"top_p tiny", {.temperature = 1, .top_p = 1e-6F}},
          {.name = "top_p ties", .row = {.temperature = 1, .top_p = 0.3F}, .ties = true},
          {"top_k then top_p", {.temperature = 4, .top_k = 8, .top_p = 0.5F}},
          {"min_p", {.temperature = 2, .min_p = 0.3F}},
          {"min_p then top_p", {.temperature = 3, .top_p = 0.5F, .min_p = 0.3F}},
          {.name = "repetition", .row = {.repetition_penalty = 1.2F}, .history = true},
          {.name = "frequency", .row = {.frequency_penalty = 0.7F, .presence_penalty = -0.9F}, .history = true},
          {.name = "bias", .biases = true},
          {.name = "mask", .allowed_in_32 = 1},
          {.name = "mask and top_k", .row = {.temperature = 3, .top_k = 5}, .allowed_in_32 = 9},
          {.name = "empty mask", .row = {.temperature = 1}, .allowed_in_32 = 0},
          {.name = "all options", .row = all, .history = true, .biases = true, .allowed_in_32 = 20},
          {.name = "NaN", .spoiler = NAN},
          {.name = "infinity", .row = all, .spoiler = INFINITY},
          {.name = "minus infinity", .spoiler = -INFINITY}};
}

// Draws of every kind, in another order than their logits' rows.
struct DrawProblem {
  DrawProblem(int vocab, int repeats, float cap) : kinds(draw_kinds()) {
    const int count = static_cast<int>(kinds.size()) * repeats;
    logits = random_matrix(count + 1, vocab, 100, 3);
    for (int i = 0; i < count; ++i) {
      SampleRow& row = rows.emplace_back(kind(i).row);
      row.row = count - i;
      row.key = random_bits(101, i);
      decorate(kind(i), logits[row.row], row);
      acceptable.push_back(acceptable_tokens(logits[row.row], cap, row));
    }
  }

  const DrawKind& kind(size_t draw) const { return kinds[draw % kinds.size()]; }

  // Penalties and biases go to the likeliest tokens, where they change the outcome.
  void decorate(const DrawKind& kind, std::span<float> values, SampleRow& row) {
    for (float& value : values) value = kind.ties ? std::min(std::round(value), 7.0F) : value;
    if (kind.spoiler != 0) values[row.key % 2 == 0 ? values.size() - 1 : row.key % values.size()] = kind.spoiler;
    auto& history = histories.emplace_back();
    auto& bias = biases.emplace_back();
    for (Token token = 0; token < std::ssize(values); ++token) {
      const uint64_t bits = random_bits(row.key + 1, token);
      if (std::fabs(values[token]) < 6) continue;
      if (kind.history && bits % 4 > 0) history.push_back({token, static_cast<int32_t>(bits / 4 % 4)});
      if (kind.biases && bias.size() < 300) bias.push_back({token, static_cast<float>(bits / 16 % 9) - 5});
    }
    auto& mask = masks.emplace_back(kind.allowed_in_32 < 0 ? 0 : ceil_div<size_t>(values.size(), 32));
    for (size_t bit = 0; bit < mask.size() * 32; ++bit) {
      const bool allowed = static_cast<int>(random_bits(row.key + 2, bit) % 32) < kind.allowed_in_32;
      mask[bit / 32] |= uint32_t{allowed} << bit % 32;
    }
    row.history = history;
    row.biases = bias;
    row.mask = mask;
  }

  std::vector<DrawKind> kinds;
  Matrix logits;
  std::vector<SampleRow> rows;
  std::vector<std::vector<Token>> acceptable;
  std::deque<std::vector<TokenCount>> histories;
  std::deque<std::vector<LogitBias>> biases;
  std::deque<std::vector<uint32_t>> masks;
};

std::vector<Token> draw_tokens(Device& device, const Tensor& logits, float cap, std::span<const SampleRow> rows) {
  Token* out = device.upload(std::vector<Token>(rows.size(), -99));
  device->sample(logits, cap, rows, out);
  return device.download(out, rows.size());
}

void check_draws(Cases& cases, int vocab, int repeats, float cap) {
  static std::map<std::string, DrawProblem> problems;
  const std::string name = fmt::format("vocab={} cap={}", vocab, cap);
  cases.run(name, [&] {
    const DrawProblem& problem = problems.try_emplace(name, vocab, repeats, cap).first->second;
    Device device(cases.configuration);
    device.reserve(problem.logits.rows);
    const Tensor logits = device.tensor(problem.logits, DType::f32);
    const std::vector<Token> got = draw_tokens(device, logits, cap, problem.rows);
    std::map<std::string, Verdict> verdicts;
    for (size_t i = 0; i < got.size(); ++i) {
      Verdict& verdict = verdicts[problem.kind(i).name];
      if (std::ranges::count(problem.acceptable[i], got[i]) > 0) continue;
      verdict = {false, fmt::format("draw {} gave {}, not {}", i, got[i], problem.acceptable[i][0])};
    }
    for (const auto& [kind, verdict] : verdicts) cases.check(kind, verdict);
    cases.check("logits are left alone",
                std::ranges::equal(std::as_bytes(std::span(problem.logits.values)),
                                   std::as_bytes(std::span<const float>(device.read(logits).values))));
    for (size_t i = 0; cases.configuration.options.deterministic && i < problem.kinds.size(); ++i) {
      cases.check(fmt::format("{} alone", problem.kind(i).name),
                  draw_tokens(device, logits, cap, {&problem.rows[i], 1})[0] == got[i]);
    }
  });
}

// All the CPU's configurations run the same sampling code, so the slow cases need only one.
bool takes_large_vocabulary(const Cases& cases) {
  return cases.configuration.is_gpu || cases.configuration.name == "cpu_portable";
}

CONFORMANCE_TEST(Sample) {
  check_draws(cases, 1003, 12, 0);
  check_draws(cases, 1003, 3, 8);
  if (takes_large_vocabulary(cases)) check_draws(cases, 128256, 1, 0);
}

CONFORMANCE_TEST(SampleDistribution) {
  cases.run("top_k of 6", [&] {
    constexpr int kRows = 500;
    constexpr int kCalls = 16;
    constexpr double kChiSquareLimit = 25.7;  // Five degrees of freedom pass it once in 10,000 seeds.
    const std::vector<double> shares = {0.4, 0.25, 0.2, 0.1, 0.04, 0.01};
    Matrix logits = random_matrix(kRows, 100, 110, 0.1F, -4);
    std::vector<SampleRow> rows(kRows, {.temperature = 0.7F, .top_k = 6});
    for (int row = 0; row < kRows; ++row) {
      for (size_t i = 0; i < shares.size(); ++i) logits[row][i * 19] = static_cast<float>(0.7 * std::log(shares[i]));
      rows[row].row = row;
    }
    Device device(cases.configuration);
    device.reserve(kRows);
    const Tensor tensor = device.tensor(logits, DType::f32);
    std::map<Token, int> counts;
    for (int call = 0; call < kCalls; ++call) {
      for (SampleRow& row : rows) row.key = random_bits(call, row.row);
      for (const Token token : draw_tokens(device, tensor, 0, rows)) ++counts[token];
    }
    double chi_square = 0;
    for (Token i = 0; i < std::ssize(shares); ++i) {
      const double expected = shares[i] * kRows * kCalls;
      chi_square += std::pow(counts[i * 19] - expected, 2) / expected;
    }
    cases.check("only the six", counts.size() == shares.size());
    cases.check("frequencies", {chi_square < kChiSquareLimit, fmt::format("chi-square {:.1f}", chi_square)});
  });
}

Verdict compare_logprobs(const TokenLogprob* got, std::span<const float> logits, float cap, const LogprobRow& row,
                         std::span<const Token> sampled) {
  std::vector<Token> tokens;
  for (const Token target : row.targets) tokens.push_back(target >= 0 ? target : sampled[pending_token(target)]);
  if (!all_finite(logits)) {
    const auto is_nan = [](const TokenLogprob& result) { return std::isnan(result.logprob); };
    return {std::all_of(got, got + tokens.size() + row.top, is_nan), "should be all NaN"};
  }
  const std::vector<double> scores = capped_logits(logits, cap);
  if (row.top > 0) std::copy_n(best_first(scores).begin(), row.top, std::back_inserter(tokens));
  double total = 0;
  for (const double score : scores) total += std::exp(score);
  for (size_t i = 0; i < tokens.size(); ++i) {
    const double exact = scores[tokens[i]] - std::log(total);
    if (got[i].token == tokens[i] && std::fabs(got[i].logprob - exact) < 5e-5) continue;
    return {false,
            fmt::format("result {} is {} at {}, not {} at {:.6f}", i, got[i].token, got[i].logprob, tokens[i], exact)};
  }
  return {};
}

void check_logprobs(Cases& cases, int vocab, float cap) {
  cases.run(fmt::format("vocab={} cap={}", vocab, cap), [&] {
    Matrix logits = random_matrix(6, vocab, 120, 3);
    for (float& logit : logits[1]) logit = std::round(logit);
    for (float& logit : logits[2]) logit += cap == 0 ? 100 : 0;
    logits[3][vocab - 1] = NAN;
    logits[4][7] = INFINITY;
    const std::vector<Token> sampled = {5, vocab - 2};
    const std::vector<Token> targets = {pending_token(1), 0, vocab - 1, 77, pending_token(0)};
    const std::vector<LogprobRow> rows = {
        {5, targets, kMaxTopLogprobs},      {1, {}, kMaxTopLogprobs}, {2, targets, 1}, {3, targets, 2}, {4, targets, 0},
        {0, std::span(targets).first(1), 0}};
    size_t count = 0;
    for (const LogprobRow& row : rows) count += row.targets.size() + row.top;
    Device device(cases.configuration);
    device.reserve(16);
    TokenLogprob* out = device.upload(std::vector<TokenLogprob>(count, {-99, 99}));
    device->log_probabilities(device.tensor(logits, DType::f32), cap, rows, device.upload(sampled), out);
    const std::vector<TokenLogprob> got = device.download(out, count);
    for (size_t first = 0; const LogprobRow& row : rows) {
      cases.check(fmt::format("row {}", row.row), compare_logprobs(&got[first], logits[row.row], cap, row, sampled));
      first += row.targets.size() + row.top;
    }
  });
}

CONFORMANCE_TEST(LogProbabilities) {
  check_logprobs(cases, 1003, 0);
  check_logprobs(cases, 1003, 8);
  if (takes_large_vocabulary(cases)) check_logprobs(cases, 128256, 0);
}

}  // namespace
}  // namespace millrace::testing
