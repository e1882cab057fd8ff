// Host matrices for the conformance suite: seeded data, allowed errors, and comparisons that answer in one line.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace millrace::testing {

struct Matrix {
  Matrix() = default;
  Matrix(int rows, int cols) : rows(rows), cols(cols), values(static_cast<size_t>(rows) * cols) {}

  std::span<float> operator[](int row) { return std::span(values).subspan(static_cast<size_t>(row) * cols, cols); }
  std::span<const float> operator[](int row) const {
    return std::span(values).subspan(static_cast<size_t>(row) * cols, cols);
  }

  int rows = 0;
  int cols = 0;
  std::vector<float> values;
};

// Runs `body` for each row, on all cores when there is enough to do.
void for_each_row(int rows, int cols, const std::function<void(int row)>& body);

// Bell-shaped values.
Matrix random_matrix(int rows, int cols, uint64_t seed, float deviation = 1, float mean = 0);

// Moves every value well clear of the boundaries between its row's fp8 codes, so that all devices round it alike.
void avoid_fp8_ties(Matrix& matrix);

float root_mean_square(std::span<const float> values);

// The relative error of one rounding to `dtype`. For f32 it leaves room for a few operations.
float roundoff(DType dtype);

// What a result should be, and the error expected of each element. A result conforms when no element is off by more
// than `worst_ratio` times its expected error, and the root mean square of those ratios is at most one.
struct Expected {
  explicit Expected(Matrix exact = {}) : values(std::move(exact)), errors(values.rows, values.cols) {}

  void allow_of_row(float share);  // Of the row's root mean square.
  void allow_rounding(DType dtype);

  Matrix values;
  Matrix errors;
  float worst_ratio = 5;
};

struct Verdict {
  bool passed = true;
  std::string text;
};

// Row r of `got` is held against row source_rows[r], or row r if that is empty. NaN never passes.
Verdict compare(const Matrix& got, const Expected& expected, std::span<const int> source_rows = {});
Verdict compare_exactly(const Matrix& got, const Matrix& expected, std::span<const int> source_rows = {});

}  // namespace millrace::testing
