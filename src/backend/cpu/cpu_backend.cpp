#include "backend/cpu/cpu_backend.h"

#include "backend/reference/reference_backend.h"

namespace millrace {

std::vector<std::string> cpu_instruction_sets() { return {"portable"}; }

// The portable path is the scalar definition of each op.
std::unique_ptr<Backend> make_cpu_backend(const BackendOptions& options, std::string_view /*instruction_set*/) {
  return make_reference_backend(options);
}

}  // namespace millrace
