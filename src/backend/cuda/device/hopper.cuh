// Hopper's asynchronous machinery: barriers in shared memory, the tensor copy engine (TMA), and clusters.
// Shared memory is named by 32-bit addresses throughout.
#pragma once

#include <cuda.h>

#include <cstdint>

// Hopper's kernels are compiled for the other architectures too, with empty bodies, and never launched there.
#if !defined(__CUDA_ARCH__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define MILLRACE_HOPPER 1
#else
#define MILLRACE_HOPPER 0
#pragma nv_diag_suppress 177  // Their constants go unused.
#endif

namespace millrace::cuda {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The same place in another block of the cluster.
__device__ __forceinline__ uint32_t peer_address(uint32_t address, uint32_t rank) {
  uint32_t mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

__device__ __forceinline__ void cluster_sync() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The warp's index, in a form that the compiler knows to be the same in every lane.
__device__ __forceinline__ int warp_index() { return __shfl_sync(0xFFFFFFFFU, static_cast<int>(threadIdx.x / 32), 0); }

template <int Registers>
__device__ __forceinline__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
__device__ __forceinline__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// Makes a thread's writes to shared memory visible to TMA and wgmma.
__device__ __forceinline__ void fence_for_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

struct Barrier {
  uint32_t address;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }
  __device__ void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }
  __device__ void arrive_at(uint32_t rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(peer_address(address, rank)) : "memory");
  }
  __device__ void arrive_expecting(uint32_t bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  __device__ void wait(uint32_t parity) const {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            address),
        "r"(parity)
        : "memory");
  }
};

// A position in a ring of buffers that a producer fills and consumers drain. Each buffer has two barriers.
class Ring {
 public:
  static constexpr int kBarrierBytes = 16;  // For each buffer.

  __device__ Ring(uint32_t barriers, int stages) : barriers_(barriers), stages_(stages) {}

  // One thread calls this, before the block or cluster synchronises.
  __device__ void init(int consumers) const {
    for (int i = 0; i < stages_; ++i) {
      Barrier{barriers_ + i * kBarrierBytes}.init(1);
      Barrier{barriers_ + i * kBarrierBytes + 8}.init(consumers);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  __device__ int stage() const { return stage_; }
  __device__ Barrier full() const { return {barriers_ + stage_ * kBarrierBytes}; }
  __device__ Barrier empty() const { return {barriers_ + stage_ * kBarrierBytes + 8}; }
  __device__ void wait_until_full() const { full().wait(parity_); }
  __device__ void wait_until_empty() const { empty().wait(parity_ ^ 1); }

  __device__ void advance() {
    if (++stage_ == stages_) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

 private:
  uint32_t barriers_;
  int stages_;
  int stage_ = 0;
  uint32_t parity_ = 0;
};

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Coordinates go from the fastest dimension to the slowest. What lies outside the tensor loads as zeros and is not
// stored.
__device__ __forceinline__ void tma_load(uint32_t to, const CUtensorMap& map, int x, int y, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          to),
      "l"(&map), "r"(x), "r"(y), "r"(done.address)
      : "memory");
}

// For data that is read once, and should not push anything else out of L2.
__device__ __forceinline__ void tma_load_once(uint32_t to, const CUtensorMap& map, int x, int y, Barrier done) {
  asm volatile(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], policy; }" ::"r"(to),
      "l"(&map), "r"(x), "r"(y), "r"(done.address)
      : "memory");
}

// The same for plain bytes, a multiple of 16.
__device__ __forceinline__ void bulk_load_once(uint32_t to, const void* from, uint32_t bytes, Barrier done) {
  asm volatile(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], policy; }" ::"r"(to),
      "l"(from), "r"(bytes), "r"(done.address)
      : "memory");
}

// Into the same place, and onto the same barrier, in both blocks of a cluster of two.
__device__ __forceinline__ void tma_load_to_pair(uint32_t to, const CUtensorMap& map, int x, int y, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(x), "r"(y), "r"(done.address), "h"(uint16_t{3})
      : "memory");
}

// A whole slab of a tensor with four dimensions, at `w` in the slowest.
__device__ __forceinline__ void tma_load_slab(uint32_t to, const CUtensorMap& map, int w, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %2, %2, %3}], "
      "[%4];" ::"r"(to),
      "l"(&map), "r"(0), "r"(w), "r"(done.address)
      : "memory");
}

// Stores a box, or adds it to what is there.
__device__ __forceinline__ void tma_store(const CUtensorMap& map, int x, int y, uint32_t from, bool add) {
  if (add) {
    asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
                 "r"(x), "r"(y), "r"(from)
                 : "memory");
  } else {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map), "r"(x),
                 "r"(y), "r"(from)
                 : "memory");
  }
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until all but the last `Pending` of this thread's stores have read their shared memory.
template <int Pending>
__device__ __forceinline__ void tma_wait_until_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

__device__ __forceinline__ void tma_wait_until_stored() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

// Where 16-byte chunk `chunk` of row `row` lies in a tile of 128-byte rows with TMA's 128-byte swizzle.
__device__ __forceinline__ uint32_t swizzled(uint32_t tile, int row, int chunk) {
  return tile + row * 128 + ((chunk ^ row) & 7) * 16;
}

// Stores a warp's 16 x 16 block of 16-bit results, given as pairs in accumulator order, at chunks `chunk` and
// `chunk` + 1 of a swizzled tile of 16 rows.
__device__ __forceinline__ void store_fragment(uint32_t tile, int chunk, const uint32_t (&pairs)[4]) {
  const int lane = static_cast<int>(threadIdx.x % 32);
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   swizzled(tile, lane % 16, chunk + lane / 16)),
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
}

}  // namespace millrace::cuda
