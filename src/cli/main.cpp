// Picks the command, reads its flags, and turns its outcome into an exit code.
#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <map>
#include <new>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/version.h"
#include "cli/command.h"
#include "cli/completion.h"
#include "io/file.h"

namespace millrace {
namespace {

struct CommandEntry {
  CommandInfo info;
  CommandFactory make;
};

std::map<std::string_view, CommandEntry>& registered_commands() {
  static std::map<std::string_view, CommandEntry> commands;
  return commands;
}

std::string overview() {
  std::string summaries;
  std::string examples;
  for (const auto& [name, entry] : registered_commands()) {
    if (entry.info.summary.empty()) continue;
    summaries += fmt::format("  {:12}{}\n", name, entry.info.summary);
    examples += fmt::format("  {}\n", entry.info.example.substr(0, entry.info.example.find('\n')));
  }
  return fmt::format(
      "Millrace runs big jobs on small open models, on one GPU or a CPU.\n\n"
      "Usage: millrace COMMAND ...\n\nCommands:\n{}\nExamples:\n{}\n"
      "`millrace COMMAND --help` lists a command's flags, and `millrace --version` gives the release.\n",
      summaries, examples);
}

std::string command_help(const CommandInfo& info, const Flags& flags) {
  std::string examples = "  ";
  for (const char c : info.example) examples += c == '\n' ? std::string("\n  ") : std::string(1, c);
  return fmt::format("{}\n\nUsage: millrace {} {}\n\nExample:\n{}\n{}", info.summary, info.name, flags.synopsis(),
                     examples, flags.help());
}

ExitCode show(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  return ExitCode::success;
}

// One line for each word that the last of `words` could become.
std::string completions(const std::vector<std::string>& words) {
  std::vector<std::string> candidates;
  if (words.size() == 1 || (words.size() == 2 && words[0] == "help")) {
    if (words.back().starts_with('-')) candidates = {"--help", "--version"};
    for (const auto& [name, entry] : registered_commands()) {
      if (!entry.info.summary.empty()) candidates.emplace_back(name);
    }
  } else if (!words.empty() && registered_commands().contains(words[0])) {
    Flags flags;
    const std::unique_ptr<Command> command = registered_commands().at(words[0]).make();
    command->declare(flags);
    candidates = completion_candidates(flags, std::span(words).subspan(1));
  }
  std::string lines;
  for (const std::string& candidate : candidates) {
    if (candidate.starts_with(words.back())) lines += candidate + "\n";
  }
  return lines;
}

ExitCode dispatch(std::vector<std::string> arguments) {
  if (arguments.empty()) {
    std::fputs(overview().c_str(), stderr);
    return ExitCode::usage;
  }
  if (arguments[0] == "help" && arguments.size() > 1) arguments = {arguments[1], "--help"};
  const std::string name = arguments[0];
  if (name == "help" || name == "--help" || name == "-h") return show(overview());
  if (name == "--version") return show(fmt::format("millrace {}\n", version()));
  if (name == "__complete") return show(completions({arguments.begin() + 1, arguments.end()}));

  const auto found = registered_commands().find(name);
  if (found == registered_commands().end()) fail_usage("there is no command \"{}\"", name);
  Flags flags;
  const std::unique_ptr<Command> command = found->second.make();
  command->declare(flags);
  if (!flags.parse({arguments.begin() + 1, arguments.end()})) return show(command_help(found->second.info, flags));
  return command->run();
}

ExitCode dispatch_and_report(const std::vector<std::string>& arguments) {
  try {
    return dispatch(arguments);
  } catch (const Error& error) {
    log_info("error: {}", error.what());
    if (error.kind() != ErrorKind::usage) return ExitCode::failure;
    log_info("See `millrace {}--help`.", registered_commands().contains(arguments[0]) ? arguments[0] + " " : "");
    return ExitCode::usage;
  } catch (const std::bad_alloc&) {
    log_info("error: out of memory. Free some, or lower --memory-limit, --max-num-seqs or --max-model-len.");
  } catch (const std::exception& error) {
    log_info("error: {}", error.what());
  }
  return ExitCode::failure;
}

// The usual soft limit of 1,024 files is too few for a server's or a benchmark's connections.
void raise_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 65536));
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Results that did not reach standard output are a failure. A reader that left early, as `head` does, needs no message.
bool flush_results() {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return true;
  if (errno != EPIPE) log_info("error: cannot write to standard output: {}", system_error_text());
  return false;
}

}  // namespace

void register_command(const CommandInfo& info, CommandFactory make) {
  MILLRACE_CHECK(registered_commands().emplace(info.name, CommandEntry{info, make}).second);
}

}  // namespace millrace

int main(int argc, char** argv) {
  millrace::reserve_standard_descriptors();
  // A closed pipe or a file size limit should be a write error that a job can stop cleanly on, not a sudden death.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  millrace::raise_file_limit();
  const millrace::ExitCode code = millrace::dispatch_and_report({argv + 1, argv + argc});
  return static_cast<int>(millrace::flush_results() ? code : millrace::ExitCode::failure);
}
