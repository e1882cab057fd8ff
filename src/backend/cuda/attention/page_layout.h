// How one layer's cache page lies in GPU memory.
#pragma once

#include <cstddef>

#include "backend/batch.h"

namespace millrace::cuda {

// [kv_heads, 2 (keys, values), kPageTokens, head_dim], then, for fp8, 32 BF16 scales for each head.
struct PageLayout {
  int kv_heads = 0;
  int head_dim = 0;
  DType dtype = DType::bf16;

  constexpr size_t row_bytes() const { return head_dim * dtype_size(dtype); }
  constexpr size_t bytes() const { return row(kv_heads, false, 0) + (dtype == DType::fp8 ? kv_heads * 64 : 0); }

  constexpr size_t row(int head, bool is_value, int token) const {
    return ((2 * head + (is_value ? 1 : 0)) * kPageTokens + token) * row_bytes();
  }

  // The scales of tokens g and g + 8 are neighbours, because one lane of the attention kernel needs all four.
  constexpr size_t scale(int head, bool is_value, int token) const {
    return row(kv_heads, false, 0) + head * 64 + (token % 8 * 4 + token / 8 * 2 + (is_value ? 1 : 0)) * 2;
  }
};

}  // namespace millrace::cuda
