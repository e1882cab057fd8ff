// Draws and log-probabilities from one row of logits, as backend/sampling.h defines them, in time linear in the row.
#pragma once

#include <span>
#include <vector>

#include "backend/sampling.h"

namespace millrace {

inline Token resolve_pending(Token token, const Token* sampled) { return token >= 0 ? token : sampled[-1 - token]; }

// Holds working memory, so each thread needs its own.
class Sampler {
 public:
  Token draw(std::span<const float> logits, float soft_cap, const SampleRow& row);

  // Writes row.targets.size() + row.top results.
  void log_probabilities(std::span<const float> logits, float soft_cap, const LogprobRow& row, const Token* sampled,
                         TokenLogprob* out);

 private:
  struct Candidate {
    float score = 0;
    float weight = 0;  // Its probability over the best token's.
  };

  bool load(std::span<const float> logits, float soft_cap);
  void adjust(const SampleRow& row);
  float lowest_kept(const SampleRow& row, float best);
  float nucleus_edge(double mass);

  std::vector<float> scores_;  // [vocab]
  std::vector<Candidate> candidates_;
};

}  // namespace millrace
