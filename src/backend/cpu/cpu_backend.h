// The back end for CPUs: SIMD kernels on a pool of threads.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"

namespace millrace {

// The instruction sets that this CPU can run, best first, as in {"avx512", "avx2", "portable"}.
std::vector<std::string> cpu_instruction_sets();

// Without `instruction_set`: the one that the environment variable MILLRACE_CPU names, or else the best.
std::unique_ptr<Backend> make_cpu_backend(const BackendOptions& options, std::string_view instruction_set = {});

}  // namespace millrace
