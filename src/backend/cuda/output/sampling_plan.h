// The rows of a sampling or log-probability op, flattened into the one block of bytes that their kernels read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backend/sampling.h"

namespace millrace::cuda {

// A block of the splitting kernel reads this many logits at a time.
inline constexpr int kDrawStep = 4096;

// All that changes one token's logit.
struct LogitEdit {
  Token token = 0;
  float bias = 0;
  int32_t generated = -1;  // -1: not in the history.
};

struct Draw {
  uint64_t key = 0;
  unsigned long long best = 0;  // Where the blocks that share a row meet; atomicMax wants this type.
  unsigned arrived = 0;
  int row = 0;
  int out = 0;
  float temperature = 0;
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  int edit_count = 0;
  size_t edits_at = 0;  // Bytes from the start of the plan.
  size_t mask_at = 0;   // 0: no mask.
};

struct SamplingPlan {
  std::vector<std::byte> bytes;  // Draw [plain + filtered], then edits and masks.
  int plain = 0;                 // Greedy, or with a temperature alone: one pass, which blocks can share.
  int filtered = 0;              // With top-k, top-p or min-p.
  int chunk = 0;                 // Tokens of a plain row that one block takes; a multiple of kDrawStep.
  bool excludes = false;         // Some row has a mask or edits.
};

SamplingPlan plan_sampling(std::span<const SampleRow> rows, int vocab, int sm_count);

struct LogprobQuery {
  int row = 0;
  int first_target = 0;
  int targets = 0;
  int top = 0;
  int first_out = 0;
};

// LogprobQuery [rows], then every row's targets.
std::vector<std::byte> plan_log_probabilities(std::span<const LogprobRow> rows);

}  // namespace millrace::cuda
