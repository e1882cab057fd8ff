// The way into the CUDA back end. It is present in every build, and needs no driver until a device is opened.
#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"

namespace millrace {

struct CudaProbe {
  int devices = 0;
  std::string reason;   // Why there are none.
  bool broken = false;  // A GPU is there but cannot be used. Running on the CPU instead would hide that.
};

CudaProbe probe_cuda();

// Throws unless this build can run on that card, which probe_cuda has counted.
void check_cuda_device(int device);

std::unique_ptr<Backend> make_cuda_backend(int device, const BackendOptions& options);

}  // namespace millrace
