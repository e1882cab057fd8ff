#include "engine/options.h"

#include <algorithm>

#include "base/error.h"

namespace millrace {

int adapter_index(const EngineOptions& options, const std::string& name) {
  if (name.empty()) return -1;
  const auto found = std::ranges::find(options.adapters, name, &AdapterOption::name);
  if (found == options.adapters.end()) fail_usage("--lora-modules gives no adapter named \"{}\"", name);
  return static_cast<int>(found - options.adapters.begin());
}

}  // namespace millrace
