// The scalar definition of every op, computed in double: the oracle that the other back ends are tested against.
#pragma once

#include <memory>

#include "backend/backend.h"

namespace millrace {

// Its activations are FP32, but every op takes tensors of any type.
std::unique_ptr<Backend> make_reference_backend(const BackendOptions& options);

}  // namespace millrace
