// Stands in for the CUDA back end in a build without nvcc.
#include "backend/cuda/cuda_backend.h"
#include "base/error.h"

namespace millrace {

CudaProbe probe_cuda() { return {.reason = "this millrace was built without CUDA"}; }

void check_cuda_device(int /*device*/) { fail("{}", probe_cuda().reason); }

std::unique_ptr<Backend> make_cuda_backend(int /*device*/, const BackendOptions& /*options*/) {
  fail("{}: build it again with nvcc on the PATH, or use --device cpu", probe_cuda().reason);
}

}  // namespace millrace
