#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <atomic>
#include <filesystem>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/machine.h"
#include "support/support.h"

namespace millrace {
namespace {

TEST(ThreadPool, RunsEachIndexOnceAndNoThreadTwiceAtOnce) {
  ThreadPool pool(4);
  std::vector<std::atomic<int>> busy(pool.size());
  for (int count = 0; count < 300; ++count) {
    std::vector<int> calls(count);
    pool.parallel_for(count, [&](int64_t index, int thread) {
      calls[index] += ++busy.at(thread);
      --busy[thread];
    });
    ASSERT_EQ(calls, std::vector<int>(count, 1));
  }
}

TEST(ThreadPool, RethrowsAndStaysUsable) {
  ThreadPool pool(3);
  const auto throwing = [](int64_t index, int /*thread*/) { index == 57 ? fail("at {}", index) : void(); };
  EXPECT_TRUE(testing::fails_with([&] { pool.parallel_for(100, throwing); }, "at 57"));
  std::atomic<int64_t> sum = 0;
  pool.parallel_for(100, [&](int64_t index, int /*thread*/) { sum += index; });
  EXPECT_EQ(sum, 4950);
}

void write_system_file(const testing::TempDir& root, const std::string& name, std::string_view contents) {
  std::filesystem::create_directories((root.path() / name).parent_path());
  root.write(name, contents);
}

TEST(Machine, CountsHyperthreadsOnce) {
  const testing::TempDir root;
  const int logical = usable_cores(root.path());
  for (int cpu = 0; cpu < 1024; ++cpu) {
    if (!std::filesystem::exists("/sys/devices/system/cpu/cpu" + std::to_string(cpu))) break;
    write_system_file(root, "sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list",
                      "0-1023\n");
  }
  if (logical == 1) GTEST_SKIP() << "this process may use only one CPU";
  EXPECT_EQ(usable_cores(root.path()), 1);
}

TEST(Machine, FollowsTheLimitsOfAnAncestorCgroup) {
  const testing::TempDir root;
  write_system_file(root, "proc/meminfo", "MemTotal: 1000 kB\nMemFree: 1 kB\nMemAvailable: 800 kB\n");
  write_system_file(root, "proc/self/cgroup", "0::/pods/job\n");
  write_system_file(root, "sys/fs/cgroup/pods/job/cpu.max", "max 100000\n");
  write_system_file(root, "sys/fs/cgroup/pods/job/memory.max", "max\n");
  EXPECT_EQ(usable_cores(root.path()), usable_cores(root.path() / "absent"));
  EXPECT_EQ(host_memory(root.path()).available_bytes, 800 * 1024);

  write_system_file(root, "sys/fs/cgroup/pods/cpu.max", "50000 100000\n");
  write_system_file(root, "sys/fs/cgroup/pods/memory.max", "5000\n");
  write_system_file(root, "sys/fs/cgroup/pods/memory.stat", "anon 1000\nfile 3000\n");
  EXPECT_EQ(usable_cores(root.path()), 1);
  EXPECT_EQ(host_memory(root.path()).total_bytes, 5000);
  EXPECT_EQ(host_memory(root.path()).available_bytes, 4000);
}

TEST(Machine, FollowsVersionOneCgroups) {
  const testing::TempDir root;
  write_system_file(root, "proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/1\n3:memory:/docker/1\n");
  write_system_file(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  write_system_file(root, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write_system_file(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
  EXPECT_EQ(usable_cores(root.path()), 1);
  EXPECT_EQ(host_memory(root.path()).total_bytes, 4096);
}

}  // namespace
}  // namespace millrace
