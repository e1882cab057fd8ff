// A back end under test, driven through its interface alone, with host matrices going in and out.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/matrix.h"

namespace millrace::testing {

struct Configuration {
  std::string name;
  BackendOptions options;
  bool is_gpu = false;
  std::function<std::unique_ptr<Backend>(const BackendOptions&)> make;

  // Rounds inputs to what the device's activations can hold. For a GPU those are values exact in both BF16 and
  // FP16, so that one run of the reference serves all its configurations.
  Matrix representable(Matrix matrix) const;
};

const Configuration& reference_configuration();

// One step over sequences that have nothing cached, for the ops that need a batch but no attention.
struct PlainStep {
  std::vector<BatchSequence> sequences;
  std::vector<Token> tokens;  // Empty: zeros.
  std::vector<int32_t> output_rows;
};

// Owns all the memory that it hands out.
class Device {
 public:
  explicit Device(const Configuration& configuration) : backend_(configuration.make(configuration.options)) {}

  Backend* operator->() const { return backend_.get(); }
  DType dtype() const { return backend_->activation_dtype(); }

  // The types that add_norm and attention must be able to write: activations, and fp8 if multiplies take it.
  std::vector<DType> output_dtypes();

  // Call after packing, as the interface asks, and before any op.
  Batch& reserve(int rows);
  BatchShape load(PlainStep step);

  std::byte* allocate_filled(size_t bytes, uint8_t fill);

  template <typename T>
  T* upload(const std::vector<T>& values) {
    std::byte* data = allocate_filled(values.size() * sizeof(T), 0);
    backend_->upload(std::as_bytes(std::span(values)), data);
    return reinterpret_cast<T*>(data);
  }

  template <typename T>
  std::vector<T> download(const T* data, size_t count) {
    std::vector<T> values(count);
    download_bytes(data, std::as_writable_bytes(std::span(values)));
    return values;
  }

  // Full of NaNs, and followed by one more row that `read` expects to find untouched.
  Tensor poisoned(int rows, int cols, DType dtype);
  void poison(const Tensor& tensor);

  // Row r gets row source_rows[r], or row r if that is empty. Rows beyond those become NaN.
  void write(const Tensor& tensor, const Matrix& matrix, std::span<const int> source_rows = {});
  Tensor tensor(const Matrix& matrix, DType dtype, int padded_rows = 0);

  // The first `rows` rows, or all. Throws if an op wrote past the tensor's end.
  Matrix read(const Tensor& tensor, int rows = -1);

 private:
  void download_bytes(const void* data, std::span<std::byte> host);

  std::unique_ptr<Backend> backend_;
  std::vector<Buffer> buffers_;
  std::unique_ptr<Batch> batch_;
};

}  // namespace millrace::testing
