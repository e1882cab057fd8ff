#include "io/python_helper.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <future>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/version.h"

namespace millrace {
namespace {

constexpr int kPipeBytes = 1 << 20;

// With -m, a json.py or ray.py in the current folder would be imported in place of the real one.
constexpr const char* kHelperProgram =
    "import sys; sys.path[:] = filter(None, sys.path); from millrace._helper import main; main()";

std::string python_interpreter() {
  const char* path = std::getenv("MILLRACE_PYTHON");
  return path != nullptr ? path : "";
}

// Returns an errno value. The child gets a process group of its own, so that Ctrl-C reaches this process alone.
int spawn_with(std::vector<std::string> arguments, const std::vector<int>& descriptors, pid_t& process) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  for (const int descriptor : descriptors) {
    posix_spawn_file_actions_adddup2(&actions, descriptor, descriptor);  // Clears its close-on-exec flag.
    arguments.push_back(std::to_string(descriptor));
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  std::vector<char*> argv(arguments.size() + 1);
  std::ranges::transform(arguments, argv.begin(), [](std::string& argument) { return argument.data(); });
  const int status = posix_spawnp(&process, argv[0], &actions, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return status;
}

// It is no failure here if the reader leaves: that has its own reason to tell.
void feed_pipe(File pipe, const ByteSource& source) {
  struct ReaderHasLeft : std::exception {};
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  try {
    source([&](std::string_view bytes) {
      try {
        pipe.append(bytes);
      } catch (const Error&) {
        throw ReaderHasLeft();
      }
    });
  } catch (const ReaderHasLeft&) {
    return;
  }
}

}  // namespace

void require_python(std::string_view need, std::string_view extra) {
  if (!python_interpreter().empty()) return;
  fail(
      "{}, which needs Millrace's Python package. Install it with `pip install '.[{}]'` in Millrace's source folder, "
      "or from a wheel, and use the `millrace` command that comes with it.",
      need, extra);
}

PythonHelper::PythonHelper(const std::string& action, const std::vector<const File*>& files,
                           const std::filesystem::path& scratch_folder)
    : complaint_(File::scratch(scratch_folder)), buffer_(kPipeBytes, '\0') {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail("cannot start Python: {}", system_error_text());
  output_ = ends[0];
  fcntl(output_, F_SETPIPE_SZ, kPipeBytes);
  std::vector<int> descriptors = {ends[1], complaint_.descriptor()};
  for (const File* file : files) descriptors.push_back(file->descriptor());
  const std::string python = python_interpreter();
  const int status = spawn_with({python, "-c", kHelperProgram, std::string(version()), action}, descriptors, process_);
  close(ends[1]);
  if (status == 0) return;
  close(output_);
  errno = status;
  fail("cannot start {}, which MILLRACE_PYTHON names: {}", python, system_error_text());
}

PythonHelper::~PythonHelper() {
  close(output_);
  if (process_ == 0) return;
  kill(process_, SIGKILL);
  wait_for_exit();
}

int PythonHelper::wait_for_exit() {
  int status = W_EXITCODE(1, 0);
  while (waitpid(process_, &status, 0) < 0 && errno == EINTR) continue;
  process_ = 0;
  return status;
}

std::optional<std::string_view> PythonHelper::read() {
  pollfd ready{.fd = output_, .events = POLLIN};
  if (poll(&ready, 1, 100) <= 0) return "";
  const ssize_t count = ::read(output_, buffer_.data(), buffer_.size());
  if (count < 0 && errno != EINTR) fail("cannot read from Python: {}", system_error_text());
  if (count != 0) return std::string_view(buffer_).substr(0, std::max<ssize_t>(count, 0));

  const int status = wait_for_exit();
  if (status == 0) return std::nullopt;
  if (complaint_.size() > 0) fail("{}", complaint_.read(0, complaint_.size()));
  if (WIFSIGNALED(status)) fail("{} was ended by signal {}", python_interpreter(), WTERMSIG(status));
  fail("{} could not run Millrace's Python package; its own message is above", python_interpreter());
}

void PythonHelper::read_all(const std::function<void(std::string_view)>& consume) {
  while (const std::optional<std::string_view> bytes = read()) consume(*bytes);
}

void pipe_through_python(const std::string& action, const ByteSource& source, std::vector<const File*> files,
                         const std::filesystem::path& scratch_folder, const ByteSink& sink) {
  std::future<void> fed;
  try {
    auto [helpers_end, own_end] = File::pipe();
    fcntl(own_end.descriptor(), F_SETPIPE_SZ, kPipeBytes);
    files.insert(files.begin(), &helpers_end);
    PythonHelper helper(action, files, scratch_folder);
    std::ignore = File(std::move(helpers_end));  // Or a write would wait for ever once the helper has gone.
    fed = std::async(std::launch::async, feed_pipe, std::move(own_end), std::cref(source));
    helper.read_all(sink);
  } catch (...) {
    if (fed.valid()) fed.get();  // If the source failed, that is why the helper did.
    throw;
  }
  fed.get();
}

}  // namespace millrace
