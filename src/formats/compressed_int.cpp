// The integer matrices of compressed-tensors. Packed ones already hold our bit streams; their numbers are signed,
// plus half the range.
#include <algorithm>

#include "base/arithmetic.h"
#include "formats/matrix_readers.h"

namespace millrace {
namespace {

Shape compressed_codes_shape(const StoredMatrix& matrix, const StoredTensor& codes, int bits) {
  return {matrix.rows, codes.type == "I8" ? matrix.cols : matrix.cols / 32 * bits};
}

const IntScheme& compressed_scheme_of(const StoredMatrix& matrix, const StoredTensor& codes) {
  const std::vector<IntScheme>& schemes = matrix.config.schemes;
  if (schemes.empty()) codes.reject("holds integers, but the config describes no integer weights");
  const IntScheme* fitting = &schemes.front();
  for (const IntScheme& scheme : schemes) {
    if (codes.shape != compressed_codes_shape(matrix, codes, scheme.bits) ||
        matrix.at("weight_scale").shape != Shape{matrix.rows, group_count(scheme, matrix.cols)}) {
      continue;
    }
    fitting = &scheme;
    if (scheme.symmetric == (matrix.find("weight_zero_point") == nullptr)) break;
  }
  return *fitting;
}

Bytes offset_bytes(const StoredMatrix& matrix, const StoredTensor& codes) {
  const Array<uint64_t> out(matrix.rows, matrix.cols / 8);
  const Bytes in = codes.aligned(8);
  matrix.workers.for_runs(matrix.rows, [&](size_t first, size_t end) {
    const size_t words = matrix.cols / 8;
    std::ranges::transform(in.as<uint64_t>().subspan(first * words, (end - first) * words), out.row(first).data(),
                           [](uint64_t word) { return word ^ 0x8080808080808080ULL; });
  });
  return out.bytes();
}

Array<uint8_t> compressed_zeros(const StoredMatrix& matrix, const IntScheme& scheme, int groups) {
  const int middle = 1 << (scheme.bits - 1);
  const int mask = (1 << scheme.bits) - 1;
  const Array<uint8_t> zeros(matrix.rows, groups);
  if (scheme.symmetric) {
    std::ranges::fill(zeros.all(), middle);
    return zeros;
  }
  const StoredTensor& stored = matrix.at("weight_zero_point");
  if (stored.type == "I8") {
    stored.expect_shape({matrix.rows, groups});
    std::ranges::transform(stored.data.as<int8_t>(), zeros.all().begin(), [&](int zero) {
      if (zero < -middle || zero >= middle) stored.reject("holds {}, which does not fit in {} bits", zero, scheme.bits);
      return static_cast<uint8_t>(zero + middle);
    });
    return zeros;
  }
  const int per_word = 32 / scheme.bits;  // Packed down the rows.
  stored.expect("I32", {ceil_div(matrix.rows, per_word), groups});
  const Bytes words = stored.aligned(4);
  for (int row = 0; row < matrix.rows; ++row) {
    const int shift = row % per_word * scheme.bits;
    std::ranges::transform(words.as<uint32_t>().subspan(static_cast<size_t>(row / per_word) * groups, groups),
                           zeros.row(row).begin(), [&](uint32_t word) { return word >> shift & mask; });
  }
  return zeros;
}

}  // namespace

Weight read_compressed_int(const StoredMatrix& matrix) {
  const bool packed = matrix.find("weight_packed") != nullptr;
  const StoredTensor& codes = matrix.at(packed ? "weight_packed" : "weight");
  if (matrix.cols % 32 != 0) codes.reject("has rows of {} values; only multiples of 32 are supported", matrix.cols);
  const IntScheme& scheme = compressed_scheme_of(matrix, codes);
  codes.expect(packed ? "I32" : "I8", compressed_codes_shape(matrix, codes, scheme.bits));
  if (!packed && scheme.bits != 8) codes.reject("holds {}-bit numbers unpacked, which is not supported", scheme.bits);
  const int groups = group_count(scheme, matrix.cols);
  const StoredTensor* index = scheme.act_order ? &matrix.at("weight_g_idx") : matrix.find("weight_g_idx");
  return gather_groups(
      matrix,
      {scheme.bits, packed ? codes.aligned(4) : offset_bytes(matrix, codes), column_groups(index, scheme, matrix.cols),
       read_scales(matrix, matrix.at("weight_scale"), groups, false), compressed_zeros(matrix, scheme, groups)},
      index != nullptr ? *index : codes);
}

}  // namespace millrace
