// An array that a reader or quantiser fills and then hands to a layout.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/bytes.h"

namespace millrace {

// Unlike a vector it starts uninitialised, so its pages are first touched by the threads that fill it.
template <typename T>
class Array {
 public:
  Array(size_t rows, size_t cols)
      : values_(std::make_unique_for_overwrite<T[]>(rows * cols)), rows_(rows), cols_(cols) {}

  std::span<T> row(size_t index) const { return {values_.get() + index * cols_, cols_}; }
  std::span<T> all() const { return {values_.get(), rows_ * cols_}; }
  Bytes bytes() const { return {std::shared_ptr<const void>(values_, values_.get()), std::as_bytes(all())}; }

 private:
  std::shared_ptr<T[]> values_;
  size_t rows_;
  size_t cols_;
};

}  // namespace millrace
