// A command of the millrace binary. Each is one file, cli/NAME_command.cpp, that ends by registering its class:
//
//   const RegisterCommand<ChatCommand> kChatCommand({.name = "chat", .summary = "...", .example = "..."});
#pragma once

#include <memory>
#include <string_view>

#include "settings/flags.h"

namespace millrace {

enum class ExitCode {
  success = 0,
  failure = 1,  // Could not start or go on.
  usage = 2,
  rows_failed = 3,
  stopped = 4,  // Early, and the same command resumes.
};

class Command {
 public:
  virtual ~Command() = default;

  // Ties flags to members. `flags` lives until run() has returned.
  virtual void declare(Flags& flags) = 0;

  // An Error that escapes is printed, and its kind decides the exit code. SIGPIPE is ignored, so a loop that writes
  // to standard output without bound must watch for write errors; main reports them.
  virtual ExitCode run() = 0;
};

struct CommandInfo {
  std::string_view name;
  std::string_view summary;  // One line. Without it, --help leaves the command out.
  std::string_view example;  // One command line, or several on lines of their own.
};

using CommandFactory = std::unique_ptr<Command> (*)();
void register_command(const CommandInfo& info, CommandFactory make);

template <typename T>
struct RegisterCommand {
  explicit RegisterCommand(const CommandInfo& info) {
    register_command(info, []() -> std::unique_ptr<Command> { return std::make_unique<T>(); });
  }
};

}  // namespace millrace
