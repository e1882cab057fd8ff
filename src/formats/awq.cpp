// AWQ, version "gemm": each word holds one input feature's codes for eight outputs, in an interleaved order.
#include <algorithm>
#include <array>

#include "formats/matrix_readers.h"

namespace millrace {
namespace {

constexpr std::array<int, 8> kAwqOutputOfNibble = {0, 2, 4, 6, 1, 3, 5, 7};

// Exchanges the off-diagonal blocks of every square of 2 * Span words by 2 * Span nibbles.
template <int Span, uint32_t LowHalves>
void swap_nibble_blocks(std::array<uint32_t, 8>& words) {
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) {
    if ((i & Span) != 0) continue;
    const uint32_t difference = ((words[i] >> 4 * Span) ^ words[i + Span]) & LowHalves;
    words[i] ^= difference << 4 * Span;
    words[i + Span] ^= difference;
  }
}

Bytes awq_codes(const StoredMatrix& matrix, const StoredTensor& packed) {
  const size_t octets = matrix.rows / 8;
  const Array<uint32_t> by_octet = transpose_words(packed.aligned(4).as<uint32_t>(), octets, octets, matrix.workers);
  const Array<uint32_t> codes(matrix.rows, matrix.cols / 8);
  matrix.workers.for_runs(octets, [&](size_t first, size_t end) {
    for (size_t octet = first; octet < end; ++octet) {
      for (int word = 0; word < matrix.cols / 8; ++word) {
        std::array<uint32_t, 8> square{};
        std::ranges::copy(by_octet.row(octet).subspan(word * 8, 8), square.begin());
        swap_nibble_blocks<4, 0x0000FFFF>(square);
        swap_nibble_blocks<2, 0x00FF00FF>(square);
        swap_nibble_blocks<1, 0x0F0F0F0F>(square);
        for (int nibble = 0; nibble < 8; ++nibble) {
          codes.row(octet * 8 + kAwqOutputOfNibble[nibble])[word] = square[nibble];
        }
      }
    }
  });
  return codes.bytes();
}

Array<uint8_t> awq_zeros(const StoredMatrix& matrix, int groups) {
  const StoredTensor& packed = matrix.at("qzeros");
  const size_t octets = matrix.rows / 8;
  packed.expect("I32", {groups, matrix.rows / 8});
  const Array<uint32_t> by_octet = transpose_words(packed.aligned(4).as<uint32_t>(), octets, octets, matrix.workers);
  const Array<uint8_t> zeros(matrix.rows, groups);
  for (size_t octet = 0; octet < octets; ++octet) {
    for (int nibble = 0; nibble < 8; ++nibble) {
      std::ranges::transform(by_octet.row(octet), zeros.row(octet * 8 + kAwqOutputOfNibble[nibble]).begin(),
                             [nibble](uint32_t word) { return static_cast<uint8_t>(word >> 4 * nibble & 15); });
    }
  }
  return zeros;
}

}  // namespace

Weight read_awq(const StoredMatrix& matrix) {
  const StoredTensor& packed = matrix.at("qweight");
  if (matrix.rows % 8 != 0 || matrix.cols % 32 != 0) {
    packed.reject("cannot hold a matrix of [{}, {}]: AWQ needs multiples of 8 and 32", matrix.rows, matrix.cols);
  }
  packed.expect("I32", {matrix.cols, matrix.rows / 8});
  const IntScheme& scheme = matrix.config.schemes.front();
  const int groups = group_count(scheme, matrix.cols);
  return gather_groups(matrix,
                       {4, awq_codes(matrix, packed), column_groups(nullptr, scheme, matrix.cols),
                        read_scales(matrix, matrix.at("scales"), groups, true), awq_zeros(matrix, groups)},
                       packed);
}

}  // namespace millrace
