#include "backend/cuda/cuda_backend.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "backend/cuda/chain/chain.h"
#include "backend/cuda/device/recordings.h"
#include "backend/cuda/device_batch.h"
#include "backend/cuda/device_weight.h"
#include "backend/cuda/encoder/encoder_ops.h"
#include "backend/cuda/experts/expert_ops.h"
#include "backend/cuda/lora/lora.h"
#include "backend/cuda/output/output_ops.h"
#include "backend/cuda/rows/row_ops.h"
#include "backend/encoder_batch.h"

namespace millrace {
namespace cuda {
namespace {

class EventFence final : public Fence {
 public:
  explicit EventFence(cudaStream_t stream) {
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "creating an event");
    check(cudaEventRecord(event_, stream), "running kernels");
  }
  ~EventFence() override { cudaEventDestroy(event_); }
  EventFence(const EventFence&) = delete;
  EventFence& operator=(const EventFence&) = delete;

  // Polls, because the driver's own wait has no time limit. The next step is already enqueued, so a late wake-up
  // costs nothing.
  void wait(std::chrono::milliseconds timeout) override {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    cudaError_t status = cudaSuccess;
    while ((status = cudaEventQuery(event_)) == cudaErrorNotReady) {
      if (std::chrono::steady_clock::now() > deadline) {
        fail("the GPU has not finished a step in {} seconds and seems to hang", timeout.count() / 1000);
      }
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    check(status, "running kernels");
  }

 private:
  cudaEvent_t event_ = nullptr;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(int index, const BackendOptions& options) : device_(index, options) {}

  DeviceInfo info() const override { return device_.info(); }
  DType activation_dtype() const override { return device_.dtype(); }
  size_t free_bytes() const override { return device_.free_bytes(); }
  size_t used_bytes() const override { return device_.used_bytes(); }
  Buffer allocate(size_t bytes) override { return device_.allocate(bytes); }

  Buffer allocate_host(size_t bytes) override {
    device_.stream();
    void* data = nullptr;
    check(cudaMallocHost(&data, std::max<size_t>(bytes, 1)), "pinning host memory");
    std::fill_n(static_cast<std::byte*>(data), bytes, std::byte{});
    return {static_cast<std::byte*>(data), [](std::byte* pinned) { cudaFreeHost(pinned); }};
  }

  void upload(std::span<const std::byte> host, void* device) override { device_.upload(host, device); }

  void download(const void* device, std::span<std::byte> host) override {
    check(cudaMemcpyAsync(host.data(), device, host.size(), cudaMemcpyDeviceToHost, device_.stream()), "downloading");
  }

  std::unique_ptr<Fence> fence() override { return std::make_unique<EventFence>(device_.stream()); }

  std::unique_ptr<PackedWeight> pack(std::span<const Weight> parts, const PackOptions& options) override {
    const std::optional<DType> held = row_major_dtype(device_.target(), device_.dtype(), parts, options);
    std::unique_ptr<DeviceWeight> weight =
        held ? pack_row_major(device_, parts, options.gate, *held) : pack_quantized(device_, parts, options);
    note_scratch([&](int rows) { return weight->scratch_bytes(device_, rows); });
    return weight;
  }

  std::unique_ptr<PackedLora> pack_lora(std::span<const LoraMatrix> matrices) override {
    std::unique_ptr<DeviceLora> lora = cuda::pack_lora(device_, matrices);
    note_scratch([&](int rows) { return lora->scratch_bytes(rows); });
    return lora;
  }

  std::unique_ptr<Batch> make_batch(const Mixers& mixers, const BatchLimits& limits) override {
    auto batch = std::make_unique<DeviceBatch>(device_, mixers, limits);
    reserve_scratch(limits, batch->usual_scratch_bytes());
    return batch;
  }

  std::unique_ptr<EncoderBatch> make_encoder_batch(const BatchLimits& limits) override {
    reserve_scratch(limits, 0);
    return make_device_encoder_batch(device_, limits);
  }

  size_t page_bytes(const AttentionSpec& spec) const override {
    return PageLayout{spec.kv_heads, spec.head_dim, spec.cache_dtype}.bytes();
  }

  size_t expert_workspace_bytes(const ExpertSpec& spec, int cols, int rows) const override {
    return ExpertWorkspace(spec, cols, rows).end;
  }

  void embed(const Batch& batch, const PackedWeight& table, const Token* sampled, float scale, Tensor out) override {
    chain_.run();
    static_cast<const DeviceWeight&>(table).look_up(device_, own(batch).resolve_tokens(sampled), scale, out);
  }

  void add_norm(const AddNorm& op) override { chain_.add(op); }
  void linear(const Linear& op) override { chain_.add(op); }

  void attention(const Batch& batch, const Attention& op) override {
    chain_.run();
    own(batch).attend(op);
  }

  void delta_rule(const Batch& batch, const DeltaRule& op) override {
    chain_.run();
    own(batch).apply_delta_rule(op);
  }

  void mix_experts(const Experts& op) override { cuda::mix_experts(in_order(), op); }

  void gather_output_rows(const Batch& batch, Tensor in, Tensor out) override {
    gather_rows(in_order(), in, own(batch).output_rows(), out);
  }

  void add_lora(const Batch& batch, const PackedLora& lora, Tensor in, Tensor out) override {
    static_cast<const DeviceLora&>(lora).add(in_order(), own(batch).adapters(), in, out);
  }

  void gate(const Gate& op) override { cuda::gate(in_order(), op); }
  void norm_columns(const ColumnNorm& op) override { cuda::norm_columns(in_order(), op); }

  void replay(uint64_t key, const std::function<void()>& enqueue) override {
    recordings_.replay(device_, key, [&] { chain_.gather(enqueue); });
  }

  void sample(Tensor logits, float soft_cap, std::span<const SampleRow> rows, Token* out) override {
    cuda::sample(device_, logits, soft_cap, rows, out);
  }

  void log_probabilities(Tensor logits, float soft_cap, std::span<const LogprobRow> rows, const Token* sampled,
                         TokenLogprob* out) override {
    cuda::log_probabilities(device_, logits, soft_cap, rows, sampled, out);
  }

  void sum_rows(Tensor in, std::span<const RowRange> ranges, double* out) override {
    cuda::sum_rows(device_, in, ranges, out);
  }

  void copy_pages(void* cache, int layers, int cache_pages, size_t page_bytes,
                  std::span<const PageCopy> copies) override {
    cuda::copy_pages(device_, cache, layers, cache_pages, page_bytes, copies);
  }

 private:
  static const DeviceBatch& own(const Batch& batch) { return static_cast<const DeviceBatch&>(batch); }

  // The device, with every earlier op enqueued.
  Device& in_order() {
    chain_.run();
    return device_;
  }

  void reserve_scratch(const BatchLimits& limits, size_t least) {
    const size_t level = std::min<size_t>(ceil_div(limits.tokens, kScratchRowStep), scratch_needs_.size() - 1);
    device_.release_scratch();
    device_.scratch(std::max(scratch_needs_[level], least));
  }

  // Weights are packed before the step size is known, so their needs are noted for a range of sizes.
  void note_scratch(const std::function<size_t(int rows)>& bytes_for) {
    for (size_t level = 1; level < scratch_needs_.size(); ++level) {
      scratch_needs_[level] = std::max(scratch_needs_[level], bytes_for(static_cast<int>(level) * kScratchRowStep));
    }
  }

  Device device_;
  Recordings recordings_;
  Chain chain_{device_};
  std::array<size_t, 129> scratch_needs_ = {};
};

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

}  // namespace
}  // namespace cuda

CudaProbe probe_cuda() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  std::error_code ignored;
  // Under WSL2 every maker's card is /dev/dxg, and Windows lends the libraries of its driver.
  const auto exists = [&](const char* path) { return std::filesystem::exists(path, ignored); };
  const bool has_card = exists("/dev/nvidiactl") || (exists("/dev/dxg") && exists("/usr/lib/wsl/lib/libcuda.so.1"));
  if (driver == 0) {
    return {.reason = has_card ? "an NVIDIA GPU is present but its driver's library, libcuda.so.1, was not found"
                               : "no NVIDIA driver is installed",
            .broken = has_card};
  }
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  if (status == cudaSuccess && devices > 0) return {.devices = devices};
  if (status == cudaSuccess || status == cudaErrorNoDevice) return {.reason = "the NVIDIA driver shows no GPU"};
  if (status == cudaErrorInsufficientDriver) {
    return {.reason = fmt::format("the NVIDIA driver supports CUDA {} and this millrace was built with CUDA {}: update "
                                  "the driver, or build with an older toolkit",
                                  cuda::version_text(driver), cuda::version_text(CUDART_VERSION)),
            .broken = true};
  }
  return {.reason = fmt::format("the NVIDIA driver failed: {}", cudaGetErrorString(status)), .broken = has_card};
}

void check_cuda_device(int device) { cuda::open_card(device); }

std::unique_ptr<Backend> make_cuda_backend(int device, const BackendOptions& options) {
  const CudaProbe probe = probe_cuda();
  if (probe.devices == 0) fail("CUDA cannot be used: {}", probe.reason);
  if (device >= probe.devices) fail("there is no cuda:{}; the last GPU here is cuda:{}", device, probe.devices - 1);
  return std::make_unique<cuda::CudaBackend>(device, options);
}

}  // namespace millrace
