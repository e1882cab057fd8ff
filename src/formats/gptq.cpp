// GPTQ: each column of words is one output's bit stream, so transposing the words gives our codes.
#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "formats/matrix_readers.h"
#include "weights/codes.h"

namespace millrace {
namespace {

Shape gptq_codes_shape(const StoredMatrix& matrix, const IntScheme& scheme) {
  return {int64_t{matrix.cols} / 32 * scheme.bits, matrix.rows};
}

// The config's main scheme, unless the shapes fit one of its overrides.
const IntScheme& gptq_scheme_of(const StoredMatrix& matrix) {
  for (const IntScheme& scheme : matrix.config.schemes) {
    if (matrix.at("qweight").shape == gptq_codes_shape(matrix, scheme) &&
        matrix.at("scales").shape == Shape{group_count(scheme, matrix.cols), matrix.rows}) {
      return scheme;
    }
  }
  return matrix.config.schemes.front();
}

// Undoes version 1's subtraction of one. A true zero of 0 wrapped around, and perhaps borrowed within its word.
void restore_zeros(std::span<uint8_t> zeros, int bits, bool borrowed) {
  int carry = 0;
  for (size_t i = 0; i < zeros.size(); ++i) {
    if (!borrowed || i * bits % 32 == 0) carry = 0;
    const int sum = zeros[i] + 1 + carry;
    zeros[i] = static_cast<uint8_t>(sum & ((1 << bits) - 1));
    carry = sum >> bits;
  }
}

// Older releases of GPTQModel subtract constants from 3-bit zeros that are out of step with the fields. These words
// are what that makes of a symmetric grid's zeros.
bool has_skewed_middle_zeros(const StoredTensor& packed) {
  constexpr std::array<uint32_t, 3> kSkewed = {0, 0xB6DB6DB7, 0x49249249};
  const Bytes bytes = packed.aligned(4);
  const std::span<const uint32_t> words = bytes.as<uint32_t>();
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] != kSkewed[i % kSkewed.size()]) return false;
  }
  return words.size() >= kSkewed.size();
}

Array<uint8_t> gptq_zeros(const StoredMatrix& matrix, int bits, int groups) {
  const StoredTensor& packed = matrix.at("qzeros");
  const auto words = ceil_div<int64_t>(int64_t{matrix.rows} * bits, 32);
  packed.expect("I32", {groups, words});
  const Array<uint8_t> zeros(matrix.rows, groups);
  if (bits == 3 && matrix.config.zeros_minus_one && has_skewed_middle_zeros(packed)) {
    std::ranges::fill(zeros.all(), uint8_t{4});
    return zeros;
  }
  const Array<uint8_t> by_group(groups, matrix.rows);
  for (int group = 0; group < groups; ++group) {
    unpack_codes(packed.data.data() + group * words * 4, bits, by_group.row(group));
    if (matrix.config.zeros_minus_one)
      restore_zeros(by_group.row(group), bits, matrix.config.zeros_borrow && bits != 3);
  }
  matrix.workers.for_runs(matrix.rows, [&](size_t first, size_t end) {
    for (int group = 0; group < groups; ++group) {
      for (size_t row = first; row < end; ++row) zeros.row(row)[group] = by_group.row(group)[row];
    }
  });
  return zeros;
}

// A symmetric grid's zero is the middle code, so one that is off by one shows a wrong version in the config.
void check_gptq_version(const StoredMatrix& matrix, const IntScheme& scheme, std::span<const uint8_t> zeros) {
  const bool version_1 = matrix.config.zeros_minus_one;
  const int mislabelled = (1 << (scheme.bits - 1)) + (version_1 ? 1 : -1);
  if (scheme.symmetric && std::ranges::all_of(zeros, [&](int zero) { return zero == mislabelled; })) {
    matrix.at("qzeros").reject("has the other GPTQ version's zeros: set \"checkpoint_format\" to \"{}\" in the config",
                               version_1 ? "gptq_v2" : "gptq");
  }
  // Nothing tells whether other 3-bit zeros are skewed.
  if (scheme.bits == 3 && version_1 && matrix.config.zeros_borrow &&
      std::ranges::any_of(zeros, [](int zero) { return zero != 4; })) {
    matrix.at("qzeros").reject(
        "holds asymmetric 3-bit zeros, which GPTQModel's releases store in different ways: save the model with the "
        "format \"gptq_v2\"");
  }
}

}  // namespace

Weight read_gptq(const StoredMatrix& matrix) {
  const StoredTensor& packed = matrix.at("qweight");
  if (matrix.cols % 32 != 0) packed.reject("cannot hold rows of {} values: GPTQ needs a multiple of 32", matrix.cols);
  const IntScheme& scheme = gptq_scheme_of(matrix);
  packed.expect("I32", gptq_codes_shape(matrix, scheme));
  const int groups = group_count(scheme, matrix.cols);
  const StoredTensor* index = scheme.act_order && groups > 1 ? &matrix.at("g_idx") : matrix.find("g_idx");
  const GroupedCodes grouped{
      scheme.bits, transpose_words(packed.aligned(4).as<uint32_t>(), matrix.rows, matrix.rows, matrix.workers).bytes(),
      column_groups(index, scheme, matrix.cols), read_scales(matrix, matrix.at("scales"), groups, true),
      gptq_zeros(matrix, scheme.bits, groups)};
  check_gptq_version(matrix, scheme, grouped.zeros.all());
  return gather_groups(matrix, grouped, index != nullptr ? *index : packed);
}

}  // namespace millrace
