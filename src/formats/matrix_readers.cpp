#include "formats/matrix_readers.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/arithmetic.h"
#include "weights/codes.h"

namespace millrace {
namespace {

Bytes reorder_codes(const StoredMatrix& matrix, const GroupedCodes& grouped, std::span<const int32_t> order) {
  const size_t row_bytes = order.size() * grouped.bits / 8;
  const Array<uint8_t> out(matrix.rows, row_bytes);
  matrix.workers.for_runs(matrix.rows, [&](size_t first, size_t end) {
    std::vector<uint8_t> by_feature(order.size());
    std::vector<uint8_t> by_group(order.size());
    for (size_t row = first; row < end; ++row) {
      unpack_codes(grouped.codes.data() + row * row_bytes, grouped.bits, by_feature);
      std::ranges::transform(order, by_group.begin(), [codes = by_feature.data()](int32_t col) { return codes[col]; });
      pack_codes(by_group, grouped.bits, out.row(row).data());
    }
  });
  return out.bytes();
}

template <typename T>
Bytes pick_columns(const Array<T>& values, size_t rows, std::span<const int32_t> picked) {
  const bool in_order = std::ranges::adjacent_find(picked, std::greater_equal()) == picked.end();
  if (in_order && picked.size() == values.row(0).size()) return values.bytes();
  const Array<T> out(rows, picked.size());
  for (size_t row = 0; row < rows; ++row) {
    std::ranges::transform(picked, out.row(row).begin(), [from = values.row(row)](int32_t col) { return from[col]; });
  }
  return out.bytes();
}

}  // namespace

Weight gather_groups(const StoredMatrix& matrix, const GroupedCodes& grouped, const StoredTensor& blamed) {
  const std::vector<int32_t>& group_of = grouped.group_of;
  std::vector<int32_t> order(matrix.cols);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t col) { return group_of[col]; });

  // Groups of unequal size are cut into pieces of one size, which repeat their scale and zero.
  int piece = matrix.cols;
  for (int col = 1; col < matrix.cols; ++col) {
    if (group_of[order[col]] != group_of[order[col - 1]]) piece = std::gcd(piece, col);
  }
  if (piece % 32 != 0) blamed.reject("has groups whose sizes are not all multiples of 32, which is not supported");
  std::vector<int32_t> pieces;
  for (int col = 0; col < matrix.cols; col += piece) pieces.push_back(group_of[order[col]]);

  if (std::ranges::is_sorted(order)) order.clear();
  GroupInt layout{grouped.bits, piece, 0, order.empty() ? grouped.codes : reorder_codes(matrix, grouped, order),
                  pick_columns(grouped.scales, matrix.rows, pieces)};
  const std::span<const uint8_t> zeros = grouped.zeros.all();
  if (std::ranges::adjacent_find(zeros, std::not_equal_to()) == zeros.end()) {
    layout.zero = zeros.front();
  } else {
    layout.zeros = pick_columns(grouped.zeros, matrix.rows, pieces);
  }
  return {matrix.rows, matrix.cols, {{matrix.cols, std::move(layout)}}, std::move(order)};
}

int group_count(const IntScheme& scheme, int cols) { return scheme.group == 0 ? 1 : ceil_div(cols, scheme.group); }

std::vector<int32_t> column_groups(const StoredTensor* index, const IntScheme& scheme, int cols) {
  std::vector<int32_t> group_of(cols);
  if (index == nullptr) {
    for (int col = 0; col < cols && scheme.group != 0; ++col) group_of[col] = col / scheme.group;
    return group_of;
  }
  index->expect("I32", {cols});
  std::memcpy(group_of.data(), index->data.data(), index->data.size());
  const int groups = group_count(scheme, cols);
  for (const int32_t group : group_of) {
    if (group < 0 || group >= groups) index->reject("names group {}, but there are {} groups", group, groups);
  }
  return group_of;
}

Array<uint16_t> read_scales(const StoredMatrix& matrix, const StoredTensor& tensor, int groups, bool transposed) {
  tensor.expect_shape(transposed ? Shape{groups, matrix.rows} : Shape{matrix.rows, groups});
  const std::optional<DType> dtype = tensor.float_type();
  if (!dtype) tensor.reject("has the type {}, where F32, F16 or BF16 is expected", tensor.type);
  const size_t size = dtype_size(*dtype);
  const size_t row_step = transposed ? size : size * groups;
  const size_t group_step = transposed ? size * matrix.rows : size;
  const Array<uint16_t> scales(matrix.rows, groups);
  matrix.workers.for_runs(matrix.rows, [&](size_t first, size_t end) {
    for (int group = 0; group < groups; ++group) {
      for (size_t row = first; row < end; ++row) {
        const std::byte* stored = tensor.data.data() + row * row_step + group * group_step;
        uint16_t& scale = scales.row(row)[group];
        if (*dtype == DType::f16) {
          std::memcpy(&scale, stored, sizeof(scale));
        } else {
          float value = 0;
          to_floats(*dtype, stored, {&value, 1});
          scale = float_to_f16(value);
        }
        if (!std::isfinite(f16_to_float(scale))) tensor.reject("holds a scale that is not finite in FP16");
      }
    }
  });
  return scales;
}

Array<uint32_t> transpose_words(std::span<const uint32_t> words, size_t stride, size_t cols,
                                const RowWorkers& workers) {
  constexpr size_t kLine = 16;  // Words. A tile reads and writes whole cache lines.
  const size_t rows = words.size() / stride;
  const Array<uint32_t> out(cols, rows);
  workers.for_runs(cols, [&](size_t first, size_t end) {
    for (size_t top = 0; top < rows; top += kLine) {
      const size_t bottom = std::min(rows, top + kLine);
      for (size_t col = first; col < end; ++col) {
        uint32_t* to = out.row(col).data();
        for (size_t row = top; row < bottom; ++row) to[row] = words[row * stride + col];
      }
    }
  });
  return out;
}

}  // namespace millrace
