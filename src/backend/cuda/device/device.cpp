#include "backend/cuda/device/device.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "backend/cuda/memory_plan.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace millrace::cuda {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20;

Kernels choose_kernels(const cudaDeviceProp& card) {
  if (card.major < 8) {
    fail("{} has compute capability {}.{}; Millrace needs 8.0 (Ampere) or later. Use --device cpu", card.name,
         card.major, card.minor);
  }
  const int compiled_for = loaded_architecture();
  const Kernels best = compiled_for == 90 ? Kernels::sm90 : compiled_for >= 89 ? Kernels::sm89 : Kernels::sm80;
  const char* setting = std::getenv("MILLRACE_CUDA_KERNELS");
  const std::string_view forced = setting == nullptr ? "" : setting;
  if (forced.empty()) return best;
  constexpr std::array<std::string_view, 3> kNames = {"sm80", "sm89", "sm90"};
  const auto chosen = static_cast<Kernels>(std::ranges::find(kNames, forced) - kNames.begin());
  if (chosen > best) {
    fail("MILLRACE_CUDA_KERNELS is '{}'; on {} it can be from sm80 to {}", forced, card.name,
         kNames[static_cast<size_t>(best)]);
  }
  return chosen;
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  fail("the GPU failed while {}: {}", action, cudaGetErrorString(status));
}

cudaDeviceProp open_card(int index) {
  check(cudaSetDevice(index), "opening it");
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, index), "reading its properties");
  choose_kernels(card);
  return card;
}

Device::Device(int index, const BackendOptions& options)
    : index_(index), dtype_(options.dtype), threads_(options.threads) {
  if (dtype_ != DType::bf16 && dtype_ != DType::f16) {
    fail("a GPU computes in bfloat16 or float16, not {}; use --device cpu for that", dtype_name(dtype_));
  }
  const cudaDeviceProp card = open_card(index);
  int memory_kilohertz = 0;
  check(cudaDeviceGetAttribute(&memory_kilohertz, cudaDevAttrMemoryClockRate, index), "reading its properties");
  target_ = {choose_kernels(card), card.multiProcessorCount, options.deterministic,
             2e3 * memory_kilohertz * card.memoryBusWidth / 8};
  info_ = {card.name, true, card.totalGlobalMem};
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "creating a stream");
  for (Staging& block : staging_) {
    check(cudaEventCreateWithFlags(&block.drained, cudaEventDisableTiming), "creating an event");
  }
  used_bytes_ = std::min(info_.total_bytes - free_bytes(), kLargestContextBytes);
}

Device::~Device() {
  cudaStreamSynchronize(stream_);
  scratch_.reset();
  for (const Staging& block : staging_) {
    cudaFreeHost(block.data);
    cudaEventDestroy(block.drained);
  }
  cudaStreamDestroy(stream_);
}

cudaStream_t Device::stream() const {
  int active = 0;
  if (cudaGetDevice(&active) != cudaSuccess || active != index_) check(cudaSetDevice(index_), "selecting it");
  return stream_;
}

size_t Device::free_bytes() const {
  stream();
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "reading its free memory");
  return free;
}

Buffer Device::allocate(size_t bytes) {
  bytes = aligned_bytes(std::max<size_t>(bytes, 1));
  cudaStream_t queue = stream();
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    fail(
        "{} is out of memory: {} MiB more were needed and {} MiB are free. Stop other programs that use it, or try "
        "--quantization, or a lower --max-num-batched-tokens or --gpu-memory-utilization",
        info_.name, ceil_div(bytes, kMebibyte), free_bytes() / kMebibyte);
  }
  check(status, "allocating memory");
  used_bytes_ += bytes;
  Buffer buffer(static_cast<std::byte*>(data), [this, bytes](std::byte* allocated) {
    cudaFree(allocated);
    used_bytes_ -= bytes;
  });
  check(cudaMemsetAsync(data, 0, bytes, queue), "clearing memory");
  return buffer;
}

std::byte* Device::take_staging(size_t bytes) {
  if (staging_used_ + bytes > kStagingBytes) {
    check(cudaEventRecord(staging_[staging_block_].drained, stream()), "uploading");
    staging_block_ = (staging_block_ + 1) % staging_.size();
    check(cudaEventSynchronize(staging_[staging_block_].drained), "uploading");
    staging_used_ = 0;
  }
  std::byte*& block = staging_[staging_block_].data;
  if (block == nullptr) check(cudaMallocHost(reinterpret_cast<void**>(&block), kStagingBytes), "pinning host memory");
  std::byte* taken = block + staging_used_;
  staging_used_ += aligned_bytes(bytes);
  return taken;
}

void Device::upload(std::span<const std::byte> host, void* device) {
  for (size_t done = 0; done < host.size(); done += kStagingBytes) {
    const std::span<const std::byte> piece = host.subspan(done, std::min(kStagingBytes, host.size() - done));
    std::byte* pinned = take_staging(piece.size());
    if (piece.size() <= 2 * kMebibyte) {
      std::memcpy(pinned, piece.data(), piece.size());
    } else {
      // One core neither fills the bus nor faults a mapped file in fast enough.
      threads_.parallel_for(static_cast<int64_t>(ceil_div(piece.size(), kMebibyte)), [&](int64_t index, int) {
        const size_t offset = index * kMebibyte;
        std::memcpy(pinned + offset, piece.data() + offset, std::min(kMebibyte, piece.size() - offset));
      });
    }
    check(
        cudaMemcpyAsync(static_cast<std::byte*>(device) + done, pinned, piece.size(), cudaMemcpyHostToDevice, stream()),
        "uploading");
  }
}

std::byte* Device::scratch(size_t bytes) {
  if (bytes > scratch_bytes_) {
    release_scratch();
    const size_t grown = round_up(bytes, kScratchGrowthBytes);
    scratch_ = allocate(grown);
    scratch_bytes_ = grown;
  }
  return scratch_.get();
}

void Device::release_scratch() {
  check(cudaStreamSynchronize(stream()), "running kernels");
  scratch_.reset();
  scratch_bytes_ = 0;
  ++scratch_moves_;
}

}  // namespace millrace::cuda
