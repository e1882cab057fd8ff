// The way into the CUDA back end, for a copy of the program whose only GPU is a FakeDevice. The environment sets it up:
//   FAKE_GPU_FREE_MIB     the memory that is free (default 1,024)
//   FAKE_GPU_FAILS_AFTER  steps, after which it reports an error
//   FAKE_GPU_HANGS_AFTER  steps, after which it never answers
#include <cstdlib>
#include <string>

#include "backend/cuda/cuda_backend.h"
#include "engine/fake_device.h"

namespace millrace {
namespace {

int number_from(const char* variable, int fallback) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : fallback;
}

}  // namespace

CudaProbe probe_cuda() { return {.devices = 1}; }

void check_cuda_device(int /*device*/) {}

std::unique_ptr<Backend> make_cuda_backend(int /*device*/, const BackendOptions& /*options*/) {
  const size_t free_bytes = static_cast<size_t>(number_from("FAKE_GPU_FREE_MIB", 1024)) << 20;
  const int hangs_after = number_from("FAKE_GPU_HANGS_AFTER", 0);
  return std::make_unique<testing::FakeDevice>(testing::FakeDeviceOptions{
      .is_gpu = true,
      .free_bytes = free_bytes,
      .healthy_steps = number_from("FAKE_GPU_FAILS_AFTER", hangs_after),
      .later_fault = hangs_after > 0 ? testing::DeviceFault::enqueue_blocks : testing::DeviceFault::fence_throws});
}

}  // namespace millrace
