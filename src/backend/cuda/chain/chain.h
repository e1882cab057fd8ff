// Holds back the norms and multiplies of a lone row, and runs neighbouring ones as one kernel.
#pragma once

#include <functional>
#include <vector>

#include "backend/cuda/chain/chain_kernel.h"

namespace millrace::cuda {

class Chain {
 public:
  explicit Chain(Device& device) : device_(device), barrier_(device.allocate(sizeof(uint32_t))) {}

  // Ops are held only while this calls `enqueue`.
  void gather(const std::function<void()>& enqueue);

  void add(const AddNorm& op);
  void add(const Linear& op);

  // Enqueues all that is held. It must come before any other work on the device.
  void run();

 private:
  bool extend(const Link& link, const ChainedWeight& weight);
  void run_links();

  Device& device_;
  Buffer barrier_;
  bool is_gathering_ = false;
  std::vector<Link> links_;
  std::vector<ChainedWeight> weights_;
  ChainPlan plan_;
  AddNorm norm_;  // After the links, unless it is empty.
};

}  // namespace millrace::cuda
