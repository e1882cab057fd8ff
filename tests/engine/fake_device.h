// The CPU back end in disguise. It can pose as a GPU, whose downloads arrive only at a fence; have a set amount of
// memory; make a random model confident; and fail in the ways that a device does.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "backend/forwarding_backend.h"

namespace millrace::testing {

enum class DeviceFault { none, nan_logits, nan_logits_once, fence_throws, enqueue_blocks };

struct FakeDeviceOptions {
  bool is_gpu = false;
  size_t free_bytes = 0;
  float logit_scale = 1;
  bool computes = true;   // Without, the forward pass does nothing and every sampled token is 1.
  int healthy_steps = 0;  // Above 0: `later_fault` sets in after so many.
  DeviceFault later_fault = DeviceFault::none;
};

class FakeDevice final : public ForwardingBackend {
 public:
  explicit FakeDevice(const FakeDeviceOptions& options)
      : ForwardingBackend(make_cpu_backend({.dtype = DType::f32, .deterministic = true, .threads = 1})),
        options_(options) {}

  std::atomic<DeviceFault> fault = DeviceFault::none;
  std::atomic<int64_t> scored_rows = 0;

  DeviceInfo info() const override { return {"a fake device", options_.is_gpu, options_.free_bytes}; }
  size_t free_bytes() const override { return options_.free_bytes; }
  size_t used_bytes() const override { return 0; }

  void download(const void* device, std::span<std::byte> host) override {
    const auto* bytes = static_cast<const std::byte*>(device);
    downloads_.push_back({{bytes, bytes + host.size()}, host.data()});
    std::memset(host.data(), 0x7F, host.size());
  }

  std::unique_ptr<Fence> fence() override { return std::make_unique<LateFence>(*this, std::exchange(downloads_, {})); }

  void replay(uint64_t /*key*/, const std::function<void()>& enqueue) override {
    if (options_.healthy_steps > 0 && ++steps_ > options_.healthy_steps) fault = options_.later_fault;
    fault.wait(DeviceFault::enqueue_blocks);
    if (options_.computes) enqueue();
  }

  void linear(const Linear& op) override {
    if (options_.computes) ForwardingBackend::linear(op);
    if (op.weight != head_ || !options_.computes) return;
    DeviceFault once = DeviceFault::nan_logits_once;
    const bool is_nan = fault == DeviceFault::nan_logits || fault.compare_exchange_strong(once, DeviceFault::none);
    const float scale = is_nan ? NAN : options_.logit_scale;
    for (float& logit : std::span(static_cast<float*>(op.out.data), op.out.rows * op.out.cols)) logit *= scale;
  }

  void sample(Tensor logits, float soft_cap, std::span<const SampleRow> rows, Token* out) override {
    if (options_.computes) return ForwardingBackend::sample(logits, soft_cap, rows, out);
    std::fill_n(out, rows.size(), 1);
  }

  void log_probabilities(Tensor logits, float soft_cap, std::span<const LogprobRow> rows, const Token* sampled,
                         TokenLogprob* out) override {
    scored_rows += std::ssize(rows);
    ForwardingBackend::log_probabilities(logits, soft_cap, rows, sampled, out);
  }

  std::unique_ptr<PackedWeight> pack(std::span<const Weight> parts, const PackOptions& options) override {
    std::unique_ptr<PackedWeight> weight = ForwardingBackend::pack(parts, options);
    if (parts[0].rows == kVocabSize && !options.lookup) head_ = weight.get();
    return weight;
  }

  static constexpr int kVocabSize = 264;  // By which it knows the output head.

 private:
  using Downloads = std::vector<std::pair<std::vector<std::byte>, std::byte*>>;

  class LateFence final : public Fence {
   public:
    LateFence(const FakeDevice& device, Downloads downloads) : device_(device), downloads_(std::move(downloads)) {}

    void wait(std::chrono::milliseconds /*timeout*/) override {
      if (device_.fault == DeviceFault::fence_throws) fail("the device fell off the bus");
      for (const auto& [bytes, host] : downloads_) std::memcpy(host, bytes.data(), bytes.size());
    }

   private:
    const FakeDevice& device_;
    Downloads downloads_;
  };

  FakeDeviceOptions options_;
  const PackedWeight* head_ = nullptr;
  Downloads downloads_;
  int64_t steps_ = 0;
};

}  // namespace millrace::testing
