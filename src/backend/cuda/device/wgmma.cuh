// Hopper's warpgroup multiply. Four warps issue it together, and it runs while they go on.
#pragma once

#include "backend/cuda/device/numbers.cuh"

namespace millrace::cuda {

// Describes an operand in shared memory that TMA laid out in 128-byte rows with its 128-byte swizzle. `group_bytes`
// leads from one group of 8 rows to the next; `panel_bytes`, for a transposed operand, to the next 128 bytes of a row.
// Adding n to the result moves the operand by 16 n bytes.
__device__ __forceinline__ uint64_t operand_descriptor(uint32_t address, uint32_t group_bytes = 1024,
                                                       uint32_t panel_bytes = 16) {
  return (address & 0x3FFFF) >> 4 | uint64_t{panel_bytes >> 4} << 16 | uint64_t{group_bytes >> 4} << 32 | 1ULL << 62;
}

// Comes before the first multiply of a group, and orders it after the thread's own writes to its registers.
__device__ __forceinline__ void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving a use of the accumulators across this point.
template <int Count>
__device__ __forceinline__ void pin_registers(float (&values)[Count]) {
#pragma unroll
  for (float& value : values) asm volatile("" : "+f"(value)::"memory");
}

template <int Count>
__device__ __forceinline__ void pin_registers(int (&values)[Count]) {
#pragma unroll
  for (int& value : values) asm volatile("" : "+r"(value)::"memory");
}

// PTX names every accumulator, so the operand lists are spelled out for each size.
// clang-format off
#define MILLRACE_LIST4 "%0,%1,%2,%3"
#define MILLRACE_LIST8 MILLRACE_LIST4 ",%4,%5,%6,%7"
#define MILLRACE_LIST16 MILLRACE_LIST8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define MILLRACE_LIST32 MILLRACE_LIST16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define MILLRACE_LIST64 MILLRACE_LIST32 \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define MILLRACE_LIST96 MILLRACE_LIST64 \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79" \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define MILLRACE_LIST128 MILLRACE_LIST96 \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define MILLRACE_BIND4(as, i) as(d[i]), as(d[(i) + 1]), as(d[(i) + 2]), as(d[(i) + 3])
#define MILLRACE_BIND8(as, i) MILLRACE_BIND4(as, i), MILLRACE_BIND4(as, (i) + 4)
#define MILLRACE_BIND16(as, i) MILLRACE_BIND8(as, i), MILLRACE_BIND8(as, (i) + 8)
#define MILLRACE_BIND32(as, i) MILLRACE_BIND16(as, i), MILLRACE_BIND16(as, (i) + 16)
#define MILLRACE_BIND64(as, i) MILLRACE_BIND32(as, i), MILLRACE_BIND32(as, (i) + 32)
#define MILLRACE_BIND96(as, i) MILLRACE_BIND64(as, i), MILLRACE_BIND32(as, (i) + 64)
#define MILLRACE_BIND128(as, i) MILLRACE_BIND64(as, i), MILLRACE_BIND64(as, (i) + 64)

#define MILLRACE_WGMMA_INTO(as, n, count, kind, operands, flag, modifiers, ...)                          \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " flag ", 0; wgmma.mma_async.sync.aligned.m64n" #n kind   \
               " {" MILLRACE_LIST##count "}, " operands ", p" modifiers "; }"                            \
               : MILLRACE_BIND##count(as, 0) : __VA_ARGS__, "r"(static_cast<int>(accumulate)))
#define MILLRACE_WGMMA(n, count, kind, operands, flag, modifiers, ...)                                   \
  MILLRACE_WGMMA_INTO("+f", n, count, kind, operands, flag, ", 1, 1" modifiers, __VA_ARGS__)

// d[64, n] (+)= a[64, k] x b[n, k]^T, both in shared memory, where k spans 32 bytes. Thread (g, t) of warp w holds
// rows 16 w + g and 16 w + g + 8: d[4 j + 2 r + c] is row r of these, column 8 j + 2 t + c.
#define MILLRACE_DEFINE_WGMMA(n, count, operands, flag)                                                  \
  template <typename T>                                                                                  \
  __device__ __forceinline__ void wgmma(SumOf<T> (&d)[count], uint64_t a, uint64_t b, bool accumulate) { \
    if constexpr (std::is_same_v<T, int8_t>) {                                                           \
      MILLRACE_WGMMA_INTO("+r", n, count, "k32.s32.s8.s8", operands, flag, "", "l"(a), "l"(b));          \
    } else if constexpr (std::is_same_v<T, E4M3>) {                                                      \
      MILLRACE_WGMMA(n, count, "k32.f32.e4m3.e4m3", operands, flag, "", "l"(a), "l"(b));                 \
    } else if constexpr (std::is_same_v<T, Bf16>) {                                                      \
      MILLRACE_WGMMA(n, count, "k16.f32.bf16.bf16", operands, flag, ", 0, 0", "l"(a), "l"(b));           \
    } else {                                                                                             \
      MILLRACE_WGMMA(n, count, "k16.f32.f16.f16", operands, flag, ", 0, 0", "l"(a), "l"(b));             \
    }                                                                                                    \
  }
MILLRACE_DEFINE_WGMMA(8, 4, "%4, %5", "%6")
MILLRACE_DEFINE_WGMMA(16, 8, "%8, %9", "%10")
MILLRACE_DEFINE_WGMMA(32, 16, "%16, %17", "%18")
MILLRACE_DEFINE_WGMMA(64, 32, "%32, %33", "%34")
MILLRACE_DEFINE_WGMMA(128, 64, "%64, %65", "%66")
MILLRACE_DEFINE_WGMMA(192, 96, "%96, %97", "%98")
MILLRACE_DEFINE_WGMMA(256, 128, "%128, %129", "%130")

// d[64, n] (+)= a[64, 16] x b[16, n], with `a` in registers, laid out as for mma.m16n8k16.
#define MILLRACE_DEFINE_WGMMA_FROM_REGISTERS(n, count, operands, flag)                                   \
  template <typename T>                                                                                  \
  __device__ __forceinline__ void wgmma_from_registers(float (&d)[count], const uint32_t (&a)[4],        \
                                                       uint64_t b, bool accumulate) {                    \
    if constexpr (std::is_same_v<T, Bf16>) {                                                             \
      MILLRACE_WGMMA(n, count, "k16.f32.bf16.bf16", operands, flag, ", 1",                               \
                     "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                                \
    } else {                                                                                             \
      MILLRACE_WGMMA(n, count, "k16.f32.f16.f16", operands, flag, ", 1",                                 \
                     "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                                \
    }                                                                                                    \
  }
MILLRACE_DEFINE_WGMMA_FROM_REGISTERS(64, 32, "{%32,%33,%34,%35}, %36", "%37")
MILLRACE_DEFINE_WGMMA_FROM_REGISTERS(128, 64, "{%64,%65,%66,%67}, %68", "%69")
MILLRACE_DEFINE_WGMMA_FROM_REGISTERS(256, 128, "{%128,%129,%130,%131}, %132", "%133")
// clang-format on

}  // namespace millrace::cuda
