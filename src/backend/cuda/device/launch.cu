#include "backend/cuda/device/launch.cuh"

#include <array>
#include <map>
#include <mutex>

namespace millrace::cuda {
namespace {

__global__ void architecture_probe() {}

// Shared memory past 48 KiB has to be asked for, for each kernel and device.
void allow_shared_bytes(const void* kernel, size_t bytes) {
  static std::mutex mutex;
  static std::map<std::pair<int, const void*>, size_t> allowed;
  int device = 0;
  check(cudaGetDevice(&device), "launching a kernel");
  const std::lock_guard lock(mutex);
  size_t& limit = allowed[{device, kernel}];
  if (bytes <= limit) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(bytes)),
        "reserving shared memory");
  limit = bytes;
}

}  // namespace

int loaded_architecture() {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, architecture_probe);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    fail("this millrace holds no kernels for this GPU: build it with the `release` preset");
  }
  if (status == cudaErrorUnsupportedPtxVersion || status == cudaErrorJitCompilerNotFound ||
      status == cudaErrorCallRequiresNewerDriver) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    fail(
        "this millrace has no machine code for this GPU, and its driver (CUDA {}.{}) cannot compile the code of CUDA "
        "{}.{}. "
        "Update the driver, or build with -DCMAKE_CUDA_ARCHITECTURES=native",
        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  }
  check(status, "loading kernels");
  return attributes.ptxVersion;
}

void launch_kernel(Device& device, const void* kernel, const LaunchShape& shape, void** arguments) {
  if (shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0) return;
  std::array<cudaLaunchAttribute, 4> attributes{};
  cudaLaunchConfig_t config{shape.grid, shape.block, shape.shared_bytes, device.stream(), attributes.data(), 0};
  // Past 48 KiB in all a kernel has to ask, and its static share may be half of that.
  if (shape.shared_bytes > 16 * 1024) allow_shared_bytes(kernel, shape.shared_bytes);
  if (device.target().kernels == Kernels::sm90) {
    cudaLaunchAttribute& overlap = attributes[config.numAttrs++];
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    cudaLaunchAttribute& cluster = attributes[config.numAttrs++];
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {shape.cluster, 1, 1};
    // By default clusters pile up unevenly, which costs a multiply that is bound by memory up to a fifth.
    cudaLaunchAttribute& policy = attributes[config.numAttrs++];
    policy.id = cudaLaunchAttributeClusterSchedulingPolicyPreference;
    policy.val.clusterSchedulingPolicyPreference = cudaClusterSchedulingPolicyLoadBalancing;
  }
  if (shape.all_at_once) {
    cudaLaunchAttribute& together = attributes[config.numAttrs++];
    together.id = cudaLaunchAttributeCooperative;
    together.val.cooperative = 1;
  }
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launching a kernel");
}

}  // namespace millrace::cuda
