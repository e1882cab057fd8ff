// The ops that turn logits and final hidden states into results. Backend describes them.
#pragma once

#include <span>

#include "backend/backend.h"
#include "backend/cuda/device/device.h"

namespace millrace::cuda {

void sample(Device& device, Tensor logits, float soft_cap, std::span<const SampleRow> rows, Token* out);

void log_probabilities(Device& device, Tensor logits, float soft_cap, std::span<const LogprobRow> rows,
                       const Token* sampled, TokenLogprob* out);

void sum_rows(Device& device, Tensor in, std::span<const RowRange> ranges, double* out);

}  // namespace millrace::cuda
