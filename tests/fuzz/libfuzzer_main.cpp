// Joins one target to libFuzzer. Its limits count CPU time, so that they mean the same on a busy machine.
//
//   fuzz_NAME [--cpu-seconds=N] [--write-seeds=FOLDER] [LIBFUZZER'S ARGUMENTS]
#include <fmt/format.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <limits>

#include "base/arithmetic.h"
#include "fuzz/mutator.h"
#include "fuzz/target.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace millrace::fuzz {
namespace {

constexpr int kHangSeconds = 60;      // Above what the parsers' own limits allow under the sanitizers.
constexpr double kSlowSeconds = 0.1;  // A slower input is not bred from: its offspring would use up the run.

double cpu_budget = std::numeric_limits<double>::infinity();
int report_descriptor = STDERR_FILENO;  // -close_fd_mask silences the parsers' warnings, but not this.

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

const Mutator& mutator() {
  static const Mutator kMutator = [] {
    std::vector<std::string> words;
    const auto gather = [&](const std::filesystem::path& file) {
      if (!is_regular_file(file)) return;
      std::ranges::move(quoted_words(map_file(file).text()), std::back_inserter(words));
    };
    for (const std::string& source : targets().front().sources) {
      const std::filesystem::path path = std::filesystem::path(MILLRACE_SOURCE_DIR) / source;
      if (!is_directory(path)) gather(path);
      if (is_directory(path)) std::ranges::for_each(std::filesystem::recursive_directory_iterator(path), gather);
    }
    return Mutator(targets().front().seeds(), std::move(words));
  }();
  return kMutator;
}

void write_seeds(const std::filesystem::path& folder) {
  create_directories(folder);
  int number = 0;
  for (const std::string& seed : targets().front().seeds()) {
    std::ofstream(folder / fmt::format("seed-{}", number++), std::ios::binary) << seed;
  }
}

[[noreturn]] void report(std::string_view finding) {
  dprintf(report_descriptor, "Finding: %.*s\n", static_cast<int>(finding.size()), finding.data());
  std::abort();
}

size_t page_padding(size_t size) { return round_up<size_t>(size, getpagesize()) - size; }

}  // namespace
}  // namespace millrace::fuzz

using namespace millrace::fuzz;

extern "C" {

int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const std::string_view argument : std::span(*arguments, *count)) {
    const std::string value(argument.substr(argument.find('=') + 1));
    if (argument.starts_with("--cpu-seconds=")) cpu_budget = std::stod(value);
    if (argument.starts_with("--write-seeds=")) write_seeds(value);
  }
  report_descriptor = dup(STDERR_FILENO);
  std::signal(SIGPROF, [](int) { report("a hang"); });
  // With the stack still in place, the trace shows where a stray exception was thrown.
  std::set_terminate([] {
    try {
      std::rethrow_exception(std::current_exception());
    } catch (const std::exception& error) {
      report(error.what());
    }
  });
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const double start = cpu_seconds();
  if (start > cpu_budget) std::raise(SIGUSR1);  // libFuzzer ends in good order.
  const itimerval alarm{.it_value = {.tv_sec = kHangSeconds}};
  setitimer(ITIMER_PROF, &alarm, nullptr);
  succeeds([&] { targets().front().run({reinterpret_cast<const char*>(data), size}); });
  return cpu_seconds() - start > kSlowSeconds ? -1 : 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  Dice dice(seed);
  if (dice.below(3) == 0) return LLVMFuzzerMutate(data, size, max_size);
  char* text = reinterpret_cast<char*>(data);
  return mutator().mutate({text, size}, dice).copy(text, max_size);
}

// A mapped file is padded with zeros to a whole page, which would hide a read past its end from ASan.
void* __real_mmap(void* address, size_t size, int protection, int flags, int descriptor, off_t offset);
int __real_munmap(void* address, size_t size);

void* __wrap_mmap(void* address, size_t size, int protection, int flags, int descriptor, off_t offset) {
  void* mapped = __real_mmap(address, size, protection, flags, descriptor, offset);
  if (mapped != MAP_FAILED && descriptor >= 0) {
    ASAN_POISON_MEMORY_REGION(static_cast<char*>(mapped) + size, page_padding(size));
  }
  return mapped;
}

int __wrap_munmap(void* address, size_t size) {
  ASAN_UNPOISON_MEMORY_REGION(static_cast<char*>(address) + size, page_padding(size));
  return __real_munmap(address, size);
}
}
