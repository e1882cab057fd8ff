// CUDA graphs of the steps that recur.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>
#include <unordered_map>

#include "backend/cuda/device/device.h"

namespace millrace::cuda {

class Recordings {
 public:
  // As Backend::replay. A key is recorded the second time that it comes: the first run loads its kernels and sizes
  // the scratch memory, neither of which a recording can do.
  void replay(Device& device, uint64_t key, const std::function<void()>& enqueue);

 private:
  struct Destroy {
    void operator()(cudaGraphExec_t graph) const { cudaGraphExecDestroy(graph); }
  };
  using Graph = std::unique_ptr<std::remove_pointer_t<cudaGraphExec_t>, Destroy>;

  static Graph record(Device& device, const std::function<void()>& enqueue);

  std::unordered_map<uint64_t, Graph> graphs_;
  int scratch_moves_ = 0;
};

}  // namespace millrace::cuda
