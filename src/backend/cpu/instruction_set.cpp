#include <cstdlib>
#include <string>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels.h"
#include "base/error.h"

namespace millrace {
namespace cpu {

// clang-format off
namespace portable { extern const Kernels kKernels; }
namespace avx2 { extern const Kernels kKernels; }
namespace avx512 { extern const Kernels kKernels; }
namespace avx512_vnni { extern const Kernels kKernels; }
// clang-format on

namespace {

// Best first. Each test lists what Highway's target of that name may use.
std::vector<InstructionSet> supported_sets() {
  std::vector<InstructionSet> sets;
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("f16c");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  const bool has_vnni = has_avx512 && __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vbmi") &&
                        __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512bitalg") &&
                        __builtin_cpu_supports("avx512vpopcntdq") && __builtin_cpu_supports("gfni");
  if (has_vnni) sets.push_back({"avx512_vnni", "AVX-512 VNNI", &avx512_vnni::kKernels});
  if (has_avx512) sets.push_back({"avx512", "AVX-512", &avx512::kKernels});
  if (has_avx2) sets.push_back({"avx2", "AVX2", &avx2::kKernels});
#endif
  sets.push_back({"portable", "portable", &portable::kKernels});
  return sets;
}

}  // namespace

InstructionSet choose_instruction_set(std::string_view name) {
  const char* forced = std::getenv("MILLRACE_CPU");
  if (name.empty() && forced != nullptr) name = forced;
  std::string names;
  for (const InstructionSet& set : supported_sets()) {
    if (name.empty() || name == set.name) return set;
    names.append(names.empty() ? "" : ", ").append(set.name);
  }
  fail("MILLRACE_CPU asks for the instruction set '{}', but this CPU runs only these: {}", name, names);
}

}  // namespace cpu

std::vector<std::string> cpu_instruction_sets() {
  std::vector<std::string> names;
  for (const cpu::InstructionSet& set : cpu::supported_sets()) names.emplace_back(set.name);
  return names;
}

}  // namespace millrace
