// What this process may use of the machine, with its container's limits counted.
#pragma once

#include <cstddef>
#include <filesystem>

namespace millrace {

// Physical cores in the affinity mask, and no more than the cgroup's CPU quota. `root` holds proc/ and sys/.
int usable_cores(const std::filesystem::path& root = "/");

struct HostMemory {
  size_t total_bytes = 0;
  size_t available_bytes = 0;  // Counts file pages that the system can drop.
};

HostMemory host_memory(const std::filesystem::path& root = "/");

}  // namespace millrace
