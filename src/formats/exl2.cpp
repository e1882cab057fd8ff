// EXL2: GPTQ's columns of words, in groups that each have their own bit width and size.
#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "formats/matrix_readers.h"

namespace millrace {
namespace {

// Neighbouring groups of one width and size.
struct Exl2Run {
  int bits = 0;
  int group_size = 0;
  int first_word = 0;
  int first_group = 0;
  int groups = 0;
};

std::vector<Exl2Run> exl2_runs(const StoredTensor& table, int64_t words, int cols) {
  const int groups = static_cast<int>(std::min<int64_t>(table.count() / 2, cols / 32));
  table.expect("I16", {2 * groups});
  const Bytes bytes = table.aligned(2);
  const std::span<const uint16_t> pairs = bytes.as<uint16_t>();
  std::vector<Exl2Run> runs;
  int64_t covered = 0;
  for (int group = 0; group < groups; ++group) {
    const int bits = pairs[2 * group];
    const int first = pairs[2 * group + 1];
    const int64_t length = (group + 1 < groups ? pairs[2 * group + 3] : words) - first;
    if (bits < 2 || bits > 8 || bits == 7) table.reject("gives group {} a width of {} bits", group, bits);
    if (length <= 0 || length % bits != 0 || length > cols || (group == 0 && first != 0)) {
      table.reject("places group {} where it cannot hold a multiple of 32 values", group);
    }
    const auto size = static_cast<int>(length / bits * 32);
    if (runs.empty() || runs.back().bits != bits || runs.back().group_size != size) {
      runs.push_back({bits, size, first, group});
    }
    ++runs.back().groups;
    covered += size;
  }
  if (covered != cols) table.reject("covers {} input features, but the model's config implies {}", covered, cols);
  return runs;
}

std::vector<int32_t> exl2_input_order(const StoredTensor& inverse, int cols) {
  inverse.expect("I32", {cols});
  const Bytes bytes = inverse.aligned(4);
  std::vector<int32_t> order(cols, -1);
  int32_t feature = 0;
  for (const int32_t place : bytes.as<int32_t>()) {
    if (place < 0 || place >= cols || order[place] != -1) inverse.reject("is not a permutation");
    order[place] = feature++;
  }
  return order;
}

// A scale is (code + 1)^2 / 256 of its group's largest, rounded to FP16 at each step as the maker's kernels do.
Array<uint16_t> exl2_scales(const StoredMatrix& matrix, const Exl2Run& run, std::span<const float> largest,
                            size_t stride) {
  const StoredTensor& packed = matrix.at("q_scale");
  const Array<uint16_t> scales(matrix.rows, run.groups);
  std::vector<std::array<uint16_t, 16>> levels(run.groups);
  for (int group = 0; group < run.groups; ++group) {
    const float unit = f16_to_float(float_to_f16(largest[run.first_group + group] / 256));
    for (int code = 0; code < 16; ++code) levels[group][code] = float_to_f16(unit * ((code + 1) * (code + 1)));
  }
  matrix.workers.for_runs(matrix.rows, [&](size_t first, size_t end) {
    for (int group = 0; group < run.groups; ++group) {
      const uint8_t* nibbles = packed.data.as<uint8_t>().data() + (run.first_group + group) * stride / 2;
      for (size_t row = first; row < end; ++row) {
        scales.row(row)[group] = levels[group][nibbles[row / 2] >> row % 2 * 4 & 15];
      }
    }
  });
  return scales;
}

}  // namespace

Weight read_exl2(const StoredMatrix& matrix) {
  const StoredTensor& packed = matrix.at("q_weight");
  const auto stride = round_up<int64_t>(matrix.rows, 32);
  const int64_t words = packed.count() / stride;
  packed.expect("I32", {words, stride});
  const std::vector<Exl2Run> runs = exl2_runs(matrix.at("q_groups"), words, matrix.cols);
  const int groups = runs.back().first_group + runs.back().groups;
  matrix.at("q_scale").expect("I32", {groups, stride / 8});
  matrix.at("q_scale_max").expect("F16", {groups});
  const std::vector<float> largest = matrix.at("q_scale_max").floats();

  Weight weight{matrix.rows, matrix.cols, {}, exl2_input_order(matrix.at("q_invperm"), matrix.cols)};
  if (std::ranges::is_sorted(weight.input_order)) weight.input_order.clear();
  const Bytes all_words = packed.aligned(4);
  for (const Exl2Run& run : runs) {
    const int cols = run.groups * run.group_size;
    const auto run_words = all_words.as<uint32_t>().subspan(run.first_word * stride, cols / 32 * run.bits * stride);
    weight.segments.push_back({cols, GroupInt{run.bits, run.group_size, 1 << (run.bits - 1),
                                              transpose_words(run_words, stride, matrix.rows, matrix.workers).bytes(),
                                              exl2_scales(matrix, run, largest, stride).bytes()}});
  }
  return weight;
}

}  // namespace millrace
