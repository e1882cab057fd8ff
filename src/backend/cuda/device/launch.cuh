// Launching kernels so that each may start while the one before it ends (programmatic dependent launch).
#pragma once

#include <cuda_runtime.h>

#include "backend/cuda/device/device.h"

namespace millrace::cuda {

// Every kernel calls this before it reads what a kernel wrote and before it writes anything, and no block returns
// without it. Ahead of it a kernel may read constant weights and uploaded plans.
__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel run up to its wait_for_previous_kernel, once every block of this one has said so or ended.
__device__ __forceinline__ void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  unsigned cluster = 1;      // Blocks along x.
  bool all_at_once = false;  // The blocks wait for each other, so all must be running.
};

// An empty grid launches nothing.
void launch_kernel(Device& device, const void* kernel, const LaunchShape& shape, void** arguments);

template <typename... Params>
void launch(Device& device, void (*kernel)(Params...), const LaunchShape& shape, std::type_identity_t<Params>... args) {
  void* arguments[] = {const_cast<void*>(static_cast<const void*>(&args))...};
  launch_kernel(device, reinterpret_cast<const void*>(kernel), shape, arguments);
}

}  // namespace millrace::cuda
