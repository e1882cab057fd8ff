// Model-written Python, each program in a bubblewrap of its own. docs/eval.md lists what a program is denied.
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstring>
#include <future>
#include <list>
#include <mutex>
#include <random>
#include <utility>

#include "base/machine.h"
#include "base/names.h"
#include "base/stopwatch.h"
#include "base/utf8.h"
#include "eval/responder.h"
#include "io/file.h"

namespace millrace::eval {
namespace {

// CPU time decides, so that a busy machine fails no program. The clock only ends those that sleep.
constexpr int kCpuSeconds = 3;
constexpr double kClockSeconds = 30;
constexpr size_t kProgramMemoryBytes = size_t{1} << 30;
constexpr size_t kKeptOutputBytes = 4096;
constexpr int kFilterDescriptor = 3;

// Standard input holds a password and the program. Only a program that runs to its end gets "passed" written after the
// password, so no way of exiting early counts as a pass.
constexpr const char* kHarness = R"python(
import os, resource, site, sys
site.setquit()
def main(write=os.write, leave=os._exit):
    password, source = sys.stdin.buffer.read().split(b"\n", 1)
    os.lseek(0, 0, 0), os.ftruncate(0, 0), os.closerange(3, 65536)
    seconds, memory = map(int, sys.argv[1:])
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
    for name, limit in ("AS", memory), ("FSIZE", 0), ("CORE", 0), ("NOFILE", 64):
        resource.setrlimit(getattr(resource, "RLIMIT_" + name), (limit, limit))
    write(1, b"started\n")
    try:
        exec(compile(source, "program", "exec"), {})
        verdict = "passed"
    except BaseException as error:
        verdict = f"failed: {type(error).__name__}: {error}"[:300]
    write(1, password + verdict.encode(errors="replace"))
    leave(0)
main()
)python";
constexpr std::string_view kHarnessStarted = "started\n";

// RLIMIT_NPROC does not bind root, so new processes are denied outright. So are sockets, further namespaces, and the
// ways of holding memory that RLIMIT_AS does not count.
std::string system_call_filter() {
  std::vector<uint32_t> denied = {
      SYS_clone,   SYS_clone3, SYS_unshare, SYS_socket,  SYS_socketpair,     SYS_ptrace,
      SYS_shmget,  SYS_msgget, SYS_semget,  SYS_mq_open, SYS_memfd_create,   SYS_bpf,
      SYS_add_key, SYS_keyctl, SYS_mount,   SYS_setns,   SYS_io_uring_setup, SYS_request_key};
#ifdef __x86_64__
  constexpr uint32_t kArchitecture = AUDIT_ARCH_X86_64;
  denied.insert(denied.end(), {SYS_fork, SYS_vfork});
#else
  constexpr uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
#endif
  constexpr uint32_t kFirstX32Call = 0x40000000;
  const sock_filter deny = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM);
  std::vector<sock_filter> filter = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kArchitecture, 1, 0),
                                     deny,
                                     BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, kFirstX32Call, 0, 1),
                                     deny};
  for (const uint32_t call : denied)
    filter.insert(filter.end(), {BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), deny});
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  return {reinterpret_cast<const char*>(filter.data()), filter.size() * sizeof(sock_filter)};
}

// Any other Python lives among the user's files.
std::string system_python() {
  for (const char* path : {"/usr/bin/python3", "/usr/local/bin/python3"}) {
    std::error_code missing;
    const std::string real = std::filesystem::canonical(path, missing).string();
    if (real.starts_with("/usr/")) return real;
  }
  fail("there is no python3 in /usr/bin or /usr/local/bin");
}

std::vector<std::string> sandbox_command() {
  const std::string python = system_python();
  std::vector<std::string> words = {"bwrap", "--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"};
  const auto add = [&](std::initializer_list<std::string> more) { words.insert(words.end(), more); };
  add({"--uid", "65534", "--gid", "65534", "--cap-drop", "ALL", "--seccomp", std::to_string(kFilterDescriptor)});
  for (const char* path :
       {"/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache", python.c_str()}) {
    add({"--ro-bind-try", path, path});
  }
  add({"--remount-ro", "/", "--chdir", "/", "--setenv", "PYTHONHASHSEED", "0", "--setenv", "PYTHONUTF8", "1"});
  add({python, "-S", "-B", "-c", kHarness, std::to_string(kCpuSeconds), std::to_string(kProgramMemoryBytes)});
  return words;
}

File scratch_file_of(std::string_view bytes) {
  File file = File::scratch(std::filesystem::temp_directory_path());
  file.append(bytes);
  lseek(file.descriptor(), 0, SEEK_SET);
  return file;
}

class SandboxedProcess {
 public:
  SandboxedProcess(std::vector<std::string> command, const std::string& input) {
    const File input_file = scratch_file_of(input);
    const File filter_file = scratch_file_of(system_call_filter());
    std::vector<char*> arguments(command.size() + 1);
    std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe: {}", system_error_text());
    output_ = ends[0];

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input_file.descriptor(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    posix_spawn_file_actions_adddup2(&actions, filter_file.descriptor(), kFilterDescriptor);
    // In a group of its own, so that Ctrl-C does not look like a program that failed.
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    char* no_environment = nullptr;
    const int error = posix_spawnp(&id_, arguments[0], &actions, &attributes, arguments.data(), &no_environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error == 0) return;
    close(output_);
    fail("cannot start {}: {}", command.front(), std::strerror(error));
  }

  SandboxedProcess(const SandboxedProcess&) = delete;
  ~SandboxedProcess() { close(output_); }

  struct Ending {
    std::string head;  // Of its output.
    std::string tail;
    bool is_out_of_time = false;
  };

  // bwrap itself holds the pipe until the program has ended, whatever the program closes.
  Ending wait() const {
    Ending ending;
    std::array<char, 65536> buffer{};
    for (const Stopwatch clock; !(ending.is_out_of_time = clock.seconds() > kClockSeconds);) {
      pollfd watched{.fd = output_, .events = POLLIN};
      if (poll(&watched, 1, 100) <= 0) continue;
      const ssize_t count = read(output_, buffer.data(), buffer.size());
      if (count <= 0) break;
      if (ending.head.size() < kKeptOutputBytes) ending.head.append(buffer.data(), count);
      ending.tail.append(buffer.data(), count);
      ending.tail.erase(0, ending.tail.size() - std::min(ending.tail.size(), kKeptOutputBytes));
    }
    kill(id_, SIGKILL);  // It takes all in the sandbox with it.
    int status = 0;
    waitpid(id_, &status, 0);
    ending.is_out_of_time |= WIFEXITED(status) && WEXITSTATUS(status) == 128 + SIGXCPU;
    return ending;
  }

 private:
  pid_t id_ = 0;
  int output_ = -1;
};

// As an answerer it takes a row whose one value is a program.
class Sandbox final : public Responder, public Answerer {
 public:
  // Throws if the fault is the sandbox's and not the program's.
  std::string run(const std::string& source) const {
    std::random_device random;
    const std::string password = fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
    const SandboxedProcess::Ending ending = SandboxedProcess(command_, password + "\n" + source).wait();
    if (ending.head.find(kHarnessStarted) == std::string::npos) {
      fail("the sandbox did not start: {}", trim_spaces(ending.head));
    }
    const size_t at = ending.tail.rfind(password);
    if (at != std::string::npos) return replace_invalid_utf8(ending.tail.substr(at + password.size()));
    return ending.is_out_of_time ? "timed out" : "failed: it exited before the end of its tests";
  }

  Posed pose(Query query) const override {
    return {{RowInquiry{.values = {std::get<RunProgram>(std::move(query)).source}}},
            [](const Answer& answer) { return Event{.text = answer_text(answer), .finish = FinishReason::stop}; }};
  }

  Answerer& answerer() override { return *this; }
  bool has_room() const override { return busy_ < capacity_; }

  Cancel ask(Inquiry inquiry, Sink sink) override {
    const std::scoped_lock lock(mutex_);
    running_.remove_if([](auto& run) { return run.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
    ++busy_;
    auto work = [this, source = std::get<RowInquiry>(inquiry.what).values.front(), sink = std::move(sink)] {
      Answer answer;
      try {
        answer.value = run(source);
      } catch (const std::exception& error) {
        answer.error = Error(error.what());
      }
      --busy_;
      sink([answer] { return answer; });
    };
    running_.push_back(std::async(std::launch::async, std::move(work)));
    return nullptr;
  }

 private:
  std::vector<std::string> command_ = sandbox_command();
  int capacity_ = std::clamp<int>(host_memory().available_bytes / (2 * kProgramMemoryBytes), 1, usable_cores());
  std::atomic<int> busy_ = 0;
  std::mutex mutex_;
  std::list<std::future<void>> running_;
};

}  // namespace

std::unique_ptr<Responder> make_sandbox() {
  try {
    auto sandbox = std::make_unique<Sandbox>();
    const std::string verdict = sandbox->run("import collections, hashlib, math, random, re, string, typing");
    if (verdict != kProgramPassed) fail("a trial program {}", verdict);
    return sandbox;
  } catch (const Error& error) {
    fail(
        "humaneval runs code that a model wrote, and does so only in a sandbox, but {}\n"
        "Install bubblewrap and Python (apt install bubblewrap python3). bubblewrap needs user namespaces: on Ubuntu "
        "24.04 AppArmor must allow them to bwrap, and in a container the seccomp profile must.",
        error.what());
  }
}

}  // namespace millrace::eval
