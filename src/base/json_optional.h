// A value that may be absent, as JSON.
#pragma once

#include <optional>

#include "base/json.h"

namespace millrace {

template <typename T>
Json value_or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace millrace
