#include "base/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/arithmetic.h"

namespace millrace {
namespace {

// The number that opens the file, or that follows the word `label`. Nothing for "max", -1 or a missing file.
std::optional<int64_t> read_number(const std::filesystem::path& file, std::string_view label = {}) {
  std::ifstream in(file);
  for (std::string word; !label.empty() && word != label && in >> word;) {
  }
  int64_t number = 0;
  return in >> number && number >= 0 ? std::optional(number) : std::nullopt;
}

// The folders of this process's cgroup and of its ancestors, any of which may hold a limit.
std::vector<std::filesystem::path> cgroup_folders(const std::filesystem::path& root, const std::string& controller) {
  std::vector<std::filesystem::path> folders;
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string line; std::getline(in, line);) {
    std::istringstream fields(line);
    std::string id;
    std::string controllers;
    std::string group;
    std::getline(std::getline(std::getline(fields, id, ':'), controllers, ':'), group);
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    folders.push_back(root / "sys/fs/cgroup" / (unified ? "" : controller));
    for (const auto& part : std::filesystem::path(group).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

int physical_cores(const std::filesystem::path& root) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    return static_cast<int>(std::thread::hardware_concurrency());
  }
  std::set<int64_t> first_siblings;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const auto folder = root / "sys/devices/system/cpu" / ("cpu" + std::to_string(cpu));
    first_siblings.insert(read_number(folder / "topology/thread_siblings_list").value_or(cpu));
  }
  return static_cast<int>(first_siblings.size());
}

}  // namespace

int usable_cores(const std::filesystem::path& root) {
  int64_t cores = physical_cores(root);
  for (const auto& folder : cgroup_folders(root, "cpu")) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      quota = read_number(folder / "cpu.cfs_quota_us").value_or(0);
      period = read_number(folder / "cpu.cfs_period_us").value_or(0);
    }
    if (quota > 0 && period > 0) cores = std::min(cores, ceil_div(quota, period));
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

HostMemory host_memory(const std::filesystem::path& root) {
  const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 1024;
  int64_t total = read_number(root / "proc/meminfo", "MemTotal:").value_or(installed) * 1024;
  int64_t available = read_number(root / "proc/meminfo", "MemAvailable:").value_or(installed) * 1024;
  for (const auto& folder : cgroup_folders(root, "memory")) {
    auto limit = read_number(folder / "memory.max");
    if (!limit) limit = read_number(folder / "memory.limit_in_bytes");
    if (!limit) continue;
    auto anonymous = read_number(folder / "memory.stat", "anon");
    if (!anonymous) anonymous = read_number(folder / "memory.stat", "total_rss");
    total = std::min(total, *limit);
    available = std::min(available, std::max<int64_t>(*limit - anonymous.value_or(0), 0));
  }
  // As `ulimit -v` and `ulimit -d` set them.
  for (const auto& [resource, label] : {std::pair(RLIMIT_AS, "VmSize:"), {RLIMIT_DATA, "VmData:"}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) continue;
    const int64_t used = read_number(root / "proc/self/status", label).value_or(0) * 1024;
    available = std::min(available, std::max<int64_t>(static_cast<int64_t>(limit.rlim_cur) - used, 0));
  }
  return {static_cast<size_t>(total), static_cast<size_t>(available)};
}

}  // namespace millrace
