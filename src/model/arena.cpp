#include "model/arena.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace millrace {
namespace {

constexpr size_t kRegionAlignment = 256;

}  // namespace

ArenaPlan::ArenaPlan(const ModelSpec& spec, DType dtype, int tokens, bool has_adapters)
    : scale_bytes_(round_up(tokens * sizeof(float), kRegionAlignment)) {
  const int narrow = std::max(spec.hidden_size, spec.query_size());
  const int wide = std::max({spec.qkv_size(), spec.intermediate_size, spec.hidden_size});
  const std::array widths = {narrow, narrow, wide, spec.traits.post_norms ? spec.hidden_size : 0,
                             has_adapters || (spec.encoder && spec.encoder->is_gated) ? spec.up_size() : 0};
  for (size_t i = 0; i < widths.size(); ++i) {
    value_bytes_[i] = round_up(dtype_size(dtype) * tokens * widths[i], kRegionAlignment);
  }
}

size_t ArenaPlan::bytes() const {
  size_t total = 0;
  for (const size_t values : value_bytes_) total += scale_bytes_ + values;
  return total;
}

Arena ArenaPlan::place(std::byte* memory) const {
  const auto take = [&](size_t values) {
    const Region region = {memory + scale_bytes_, reinterpret_cast<float*>(memory)};
    memory += scale_bytes_ + values;
    return region;
  };
  const auto [residual, narrow, wide, delta, ungated] = value_bytes_;
  return {take(residual), take(narrow), take(wide), take(delta), take(ungated)};
}

}  // namespace millrace
