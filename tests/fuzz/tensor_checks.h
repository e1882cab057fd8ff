// What the targets for weight files share: filling a tensor from a short description, and checking what is read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "formats/checkpoint.h"

namespace millrace::fuzz {

// Sizes and offsets that must agree would stop a fuzzer at a file's header. So an input may describe a file in JSON,
// which `build` turns into its bytes. A description that makes no sense is refused.
std::string build_from_recipe(std::string_view recipe, const std::function<std::string(const Json&)>& build);

// `count` integers of `width` bytes: those of the list `fill` over and over, or without any 0, 1, 2 and so on.
std::string filled(const Json& fill, uint64_t count, size_t width);

// Reads the matrix, holds it to what weights/weight.h promises the back ends, and decodes it.
void check_matrix(const Checkpoint& checkpoint, const std::string& name, int64_t rows, int64_t cols);

}  // namespace millrace::fuzz
