#include "backend/cuda/device/recordings.h"

namespace millrace::cuda {

void Recordings::replay(Device& device, uint64_t key, const std::function<void()>& enqueue) {
  if (key == 0) return enqueue();
  if (scratch_moves_ != device.scratch_moves()) {
    graphs_.clear();
    scratch_moves_ = device.scratch_moves();
  }
  const auto [entry, is_new] = graphs_.try_emplace(key);
  if (is_new) return enqueue();
  if (!entry->second) entry->second = record(device, enqueue);
  check(cudaGraphLaunch(entry->second.get(), device.stream()), "replaying a step");
}

Recordings::Graph Recordings::record(Device& device, const std::function<void()>& enqueue) {
  cudaGraph_t captured = nullptr;
  check(cudaStreamBeginCapture(device.stream(), cudaStreamCaptureModeThreadLocal), "recording a step");
  try {
    enqueue();
  } catch (...) {
    if (cudaStreamEndCapture(device.stream(), &captured) == cudaSuccess) cudaGraphDestroy(captured);
    throw;
  }
  check(cudaStreamEndCapture(device.stream(), &captured), "recording a step");
  cudaGraphExec_t graph = nullptr;
  const cudaError_t status = cudaGraphInstantiate(&graph, captured, 0);
  cudaGraphDestroy(captured);
  check(status, "recording a step");
  return Graph(graph);
}

}  // namespace millrace::cuda
