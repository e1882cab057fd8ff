#include "formats/gguf/blocks.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "weights/array.h"
#include "weights/codes.h"

namespace millrace {
namespace {

// What a block holds besides its scale: value = scale * sub_scale * (code - zero) - minimum * sub_minimum.
template <size_t Values>
struct BlockParts {
  std::array<uint8_t, Values> codes;
  uint16_t minimum;
  std::array<uint8_t, 16> sub_scales;
  std::array<uint8_t, 8> sub_minimums;
};

struct BlockTraits {
  int values = 32;
  int bits = 0;
  int zero = 0;
  bool has_minimum = false;
  int sub_scales = 0;  // And as many sub-minimums, if it has a minimum.
};

constexpr uint16_t kF16Sign = 0x8000;
using Nibbles = std::array<uint8_t, 16>;   // Byte i holds values i and i + 16.
using FifthBits = std::array<uint8_t, 4>;  // Bit i is value i's.

void spread_nibbles(const Nibbles& nibbles, std::array<uint8_t, 32>& codes) {
  for (size_t i = 0; i < 16; ++i) {
    codes[i] = nibbles[i] & 15;
    codes[i + 16] = nibbles[i] >> 4;
  }
}

void add_fifth_bits(const FifthBits& bits, std::array<uint8_t, 32>& codes) {
  std::array<uint8_t, 32> high{};
  unpack_codes(bits.data(), 1, high);
  for (size_t i = 0; i < 32; ++i) codes[i] |= high[i] << 4;
}

// Eight sub-scales and eight sub-minimums of six bits each; the last four of each keep their top bits in the first.
void split_six_bit_pairs(const std::array<uint8_t, 12>& packed, BlockParts<256>& parts) {
  for (size_t j = 0; j < 4; ++j) {
    parts.sub_scales[j] = packed[j] & 63;
    parts.sub_minimums[j] = packed[j + 4] & 63;
    parts.sub_scales[j + 4] = (packed[j + 8] & 15) | (packed[j] >> 6) << 4;
    parts.sub_minimums[j + 4] = (packed[j + 8] >> 4) | (packed[j + 4] >> 6) << 4;
  }
}

// Each run of 32 bytes holds two neighbouring runs of 32 values.
void spread_nibble_runs(const std::array<uint8_t, 128>& nibbles, std::array<uint8_t, 256>& codes) {
  for (size_t run = 0; run < 4; ++run) {
    for (size_t i = 0; i < 32; ++i) codes[64 * run + i] = nibbles[32 * run + i] & 15;
    for (size_t i = 0; i < 32; ++i) codes[64 * run + 32 + i] = nibbles[32 * run + i] >> 4;
  }
}

// The blocks, field by field as files hold them.

struct BlockQ4Zero {
  static constexpr BlockTraits kTraits = {.bits = 4, .zero = 8};
  uint16_t scale;
  Nibbles nibbles;

  void split(BlockParts<32>& parts) const { spread_nibbles(nibbles, parts.codes); }
};

struct BlockQ4One {
  static constexpr BlockTraits kTraits = {.bits = 4, .has_minimum = true};
  uint16_t scale;
  uint16_t offset;
  Nibbles nibbles;

  void split(BlockParts<32>& parts) const {
    spread_nibbles(nibbles, parts.codes);
    parts.minimum = offset ^ kF16Sign;
  }
};

struct BlockQ5Zero {
  static constexpr BlockTraits kTraits = {.bits = 5, .zero = 16};
  uint16_t scale;
  FifthBits fifth_bits;
  Nibbles nibbles;

  void split(BlockParts<32>& parts) const {
    spread_nibbles(nibbles, parts.codes);
    add_fifth_bits(fifth_bits, parts.codes);
  }
};

struct BlockQ5One {
  static constexpr BlockTraits kTraits = {.bits = 5, .has_minimum = true};
  uint16_t scale;
  uint16_t offset;
  FifthBits fifth_bits;
  Nibbles nibbles;

  void split(BlockParts<32>& parts) const {
    spread_nibbles(nibbles, parts.codes);
    add_fifth_bits(fifth_bits, parts.codes);
    parts.minimum = offset ^ kF16Sign;
  }
};

struct BlockQ8Zero {
  static constexpr BlockTraits kTraits = {.bits = 8, .zero = 128};
  uint16_t scale;
  std::array<uint8_t, 32> signed_codes;

  void split(BlockParts<32>& parts) const {
    for (size_t i = 0; i < 32; ++i) parts.codes[i] = signed_codes[i] ^ 0x80;
  }
};

struct BlockQ4K {
  static constexpr BlockTraits kTraits = {.values = 256, .bits = 4, .has_minimum = true, .sub_scales = 8};
  uint16_t scale;
  uint16_t minimum;
  std::array<uint8_t, 12> six_bit_pairs;
  std::array<uint8_t, 128> nibbles;

  void split(BlockParts<256>& parts) const {
    parts.minimum = minimum;
    split_six_bit_pairs(six_bit_pairs, parts);
    spread_nibble_runs(nibbles, parts.codes);
  }
};

struct BlockQ5K {
  static constexpr BlockTraits kTraits = {.values = 256, .bits = 5, .has_minimum = true, .sub_scales = 8};
  uint16_t scale;
  uint16_t minimum;
  std::array<uint8_t, 12> six_bit_pairs;
  std::array<uint8_t, 32> fifth_bits;  // Bit j of byte i is value 32 j + i's.
  std::array<uint8_t, 128> nibbles;

  void split(BlockParts<256>& parts) const {
    parts.minimum = minimum;
    split_six_bit_pairs(six_bit_pairs, parts);
    spread_nibble_runs(nibbles, parts.codes);
    for (size_t run = 0; run < 8; ++run) {
      const auto bit = static_cast<uint8_t>(1 << run);
      for (size_t i = 0; i < 32; ++i) parts.codes[32 * run + i] |= (fifth_bits[i] & bit) == bit ? 16 : 0;
    }
  }
};

struct BlockQ6K {
  static constexpr BlockTraits kTraits = {.values = 256, .bits = 6, .zero = 32, .sub_scales = 16};
  std::array<uint8_t, 128> nibbles;
  std::array<uint8_t, 64> top_bits;
  std::array<uint8_t, 16> sub_scales;
  uint16_t scale;

  void split(BlockParts<256>& parts) const {
    parts.sub_scales = sub_scales;
    for (size_t half = 0; half < 2; ++half) {
      for (size_t i = 0; i < 32; ++i) {
        const uint8_t even = nibbles[64 * half + i];
        const uint8_t odd = nibbles[64 * half + 32 + i];
        const uint8_t top = top_bits[32 * half + i];
        parts.codes[128 * half + i] = (even & 15) | (top << 4 & 48);
        parts.codes[128 * half + 32 + i] = (odd & 15) | (top << 2 & 48);
        parts.codes[128 * half + 64 + i] = (even >> 4) | (top & 48);
        parts.codes[128 * half + 96 + i] = (odd >> 4) | (top >> 2 & 48);
      }
    }
  }
};

// A matrix in the file, and where each of our rows lies in it.
struct GgmlRows {
  const StoredTensor& tensor;
  const std::function<size_t(size_t)>& stored_row;
  const RowWorkers& workers;
  size_t rows = tensor.shape[0];
  size_t cols = tensor.shape[1];
  size_t row_bytes = tensor.data.size() / rows;

  const std::byte* row(size_t index) const {
    return tensor.data.data() + (stored_row ? stored_row(index) : index) * row_bytes;
  }
};

bool is_finite_f16(uint16_t bits) { return (bits & 0x7C00) != 0x7C00; }

template <typename Block>
Layout read_blocks(const GgmlRows& in) {
  constexpr BlockTraits kBlock = Block::kTraits;
  constexpr size_t kSubScales = kBlock.sub_scales;
  constexpr size_t kSubMinimums = kBlock.has_minimum ? kSubScales : 0;
  const size_t blocks = in.cols / kBlock.values;
  const Array<uint8_t> codes(in.rows, in.cols / 8 * kBlock.bits);
  const Array<uint16_t> scales(in.rows, blocks);
  const Array<uint16_t> minimums(in.rows, kBlock.has_minimum ? blocks : 0);
  const Array<uint8_t> sub_scales(in.rows, blocks * kSubScales);
  const Array<uint8_t> sub_minimums(in.rows, blocks * kSubMinimums);

  in.workers.for_runs(in.rows, [&](size_t first, size_t end) {
    std::vector<uint8_t> row_codes(in.cols);
    Block block{};
    BlockParts<kBlock.values> parts{};
    for (size_t row = first; row < end; ++row) {
      const std::byte* stored = in.row(row);
      for (size_t i = 0; i < blocks; ++i) {
        std::memcpy(&block, stored + i * sizeof(Block), sizeof(Block));
        block.split(parts);
        if (!is_finite_f16(block.scale) || !is_finite_f16(parts.minimum)) {
          in.tensor.reject("holds a scale that is not finite: the file is corrupt");
        }
        std::ranges::copy(parts.codes, &row_codes[i * kBlock.values]);
        scales.row(row)[i] = block.scale;
        if constexpr (kBlock.has_minimum) minimums.row(row)[i] = parts.minimum;
        std::copy_n(parts.sub_scales.begin(), kSubScales, sub_scales.row(row).data() + i * kSubScales);
        std::copy_n(parts.sub_minimums.begin(), kSubMinimums, sub_minimums.row(row).data() + i * kSubMinimums);
      }
      pack_codes(row_codes, kBlock.bits, codes.row(row).data());
    }
  });
  if (!kBlock.has_minimum && kSubScales == 0)
    return GroupInt{kBlock.bits, 32, kBlock.zero, codes.bytes(), scales.bytes()};
  return SuperInt{kBlock.bits,    kBlock.values,      kSubScales == 16 ? 16 : 32, kBlock.zero,         codes.bytes(),
                  scales.bytes(), sub_scales.bytes(), minimums.bytes(),           sub_minimums.bytes()};
}

Layout read_plain_rows(const GgmlRows& in) {
  const DType dtype = *in.tensor.float_type();
  if (!in.stored_row) return Dense{dtype, in.tensor.aligned(dtype_size(dtype))};
  const Array<std::byte> values(in.rows, in.row_bytes);
  in.workers.for_runs(in.rows, [&](size_t first, size_t end) {
    for (size_t row = first; row < end; ++row) std::memcpy(values.row(row).data(), in.row(row), in.row_bytes);
  });
  return Dense{dtype, values.bytes()};
}

struct GgmlReader {
  GgmlType type;
  Layout (*read)(const GgmlRows&) = nullptr;
};

template <typename Block>
constexpr GgmlReader block_reader(uint32_t id, std::string_view name) {
  return {{id, name, Block::kTraits.values, sizeof(Block)}, read_blocks<Block>};
}

// clang-format off
constexpr GgmlReader kGgmlReaders[] = {
    {{0, "F32", 1, 4}, read_plain_rows}, {{1, "F16", 1, 2}, read_plain_rows}, {{30, "BF16", 1, 2}, read_plain_rows},
    block_reader<BlockQ4Zero>(2, "Q4_0"), block_reader<BlockQ4One>(3, "Q4_1"),
    block_reader<BlockQ5Zero>(6, "Q5_0"), block_reader<BlockQ5One>(7, "Q5_1"), block_reader<BlockQ8Zero>(8, "Q8_0"),
    block_reader<BlockQ4K>(12, "Q4_K"), block_reader<BlockQ5K>(13, "Q5_K"), block_reader<BlockQ6K>(14, "Q6_K"),
    {{9, "Q8_1"}}, {{10, "Q2_K"}}, {{11, "Q3_K"}}, {{15, "Q8_K"}}, {{16, "IQ2_XXS"}}, {{17, "IQ2_XS"}},
    {{18, "IQ3_XXS"}}, {{19, "IQ1_S"}}, {{20, "IQ4_NL"}}, {{21, "IQ3_S"}}, {{22, "IQ2_S"}}, {{23, "IQ4_XS"}},
    {{24, "I8"}}, {{25, "I16"}}, {{26, "I32"}}, {{27, "I64"}}, {{28, "F64"}}, {{29, "IQ1_M"}}, {{31, "Q4_0_4_4"}},
    {{32, "Q4_0_4_8"}}, {{33, "Q4_0_8_8"}}, {{34, "TQ1_0"}}, {{35, "TQ2_0"}}, {{39, "MXFP4"}}, {{40, "NVFP4"}},
    {{41, "Q1_0"}},
};
// clang-format on

const GgmlReader* find_ggml_reader(std::string_view name) {
  const auto* found = std::ranges::find(kGgmlReaders, name, [](const GgmlReader& reader) { return reader.type.name; });
  return found == std::end(kGgmlReaders) ? nullptr : found;
}

}  // namespace

const GgmlType* find_ggml_type(uint32_t id) {
  const auto* found = std::ranges::find(kGgmlReaders, id, [](const GgmlReader& reader) { return reader.type.id; });
  return found == std::end(kGgmlReaders) ? nullptr : &found->type;
}

const GgmlType& ggml_type_named(std::string_view name) {
  const GgmlReader* reader = find_ggml_reader(name);
  MILLRACE_CHECK(reader != nullptr);
  return reader->type;
}

Weight read_ggml_matrix(const StoredTensor& tensor, const std::function<size_t(size_t)>& stored_row,
                        const RowWorkers& workers) {
  const GgmlReader* reader = find_ggml_reader(tensor.type);
  if (reader == nullptr || reader->read == nullptr) {
    tensor.reject("has the type {}, which is not supported: use a Q4_K_M, Q5_K_M, Q6_K, Q4_0, Q8_0, F16 or BF16 file",
                  tensor.type);
  }
  const auto cols = static_cast<int>(tensor.shape[1]);
  return {static_cast<int>(tensor.shape[0]), cols, {{cols, reader->read({tensor, stored_row, workers})}}, {}};
}

void write_ggml_row(const Weight& weight, size_t row, std::span<std::byte> out) {
  const auto& grouped = std::get<GroupInt>(weight.segments.front().layout);
  MILLRACE_CHECK(grouped.group == 32 && grouped.zeros.empty() && (grouped.bits == 4 || grouped.bits == 8));
  const size_t blocks = weight.cols / 32;
  const size_t code_bytes = 4 * grouped.bits;
  std::array<uint8_t, 32> codes{};
  for (size_t block = row * blocks; block < (row + 1) * blocks; ++block) {
    unpack_codes(grouped.codes.data() + block * code_bytes, grouped.bits, codes);
    if (grouped.bits == 8) {
      for (uint8_t& code : codes) code ^= 0x80;
    } else {
      for (size_t i = 0; i < 16; ++i) codes[i] |= codes[i + 16] << 4;
    }
    std::memcpy(out.data(), grouped.scales.data() + 2 * block, 2);
    std::memcpy(out.data() + 2, codes.data(), code_bytes);
    out = out.subspan(2 + code_bytes);
  }
}

}  // namespace millrace
