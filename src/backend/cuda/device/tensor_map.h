// Descriptions of tensors for Hopper's copy engine. Boxes are 128 bytes wide and swizzled in shared memory.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <span>

#include "backend/tensor.h"

namespace millrace::cuda {

struct MapDimension {
  uint64_t size = 0;
  uint64_t stride_bytes = 0;
  uint32_t box = 0;
};

// `outer` lists the dimensions after the fastest, which has `width` elements.
CUtensorMap tensor_map(const void* data, DType dtype, uint64_t width, std::span<const MapDimension> outer);

// `stride` is in elements; 0 means tensor.cols.
CUtensorMap matrix_map(const Tensor& tensor, int box_rows, int stride = 0);

}  // namespace millrace::cuda
