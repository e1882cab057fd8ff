// millrace __engine: the process behind the Python package's LLM. Messages come on standard input and replies go to
// standard output, one a line. The first holds the engine's flags; bridge/session.h describes the rest.
#include <poll.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <string>
#include <thread>

#include "base/json.h"
#include "base/version.h"
#include "bridge/messages.h"
#include "bridge/session.h"
#include "cli/command.h"
#include "engine/engine.h"
#include "settings/engine_flags.h"

namespace millrace {
namespace {

void send_to_python(const Json& message) {
  const std::string line = dump_json(message) + "\n";
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fflush(stdout);
}

// However Python ends, and even during a download or a load, no process stays behind to hold the GPU.
void exit_when_python_leaves() {
  std::thread([] {
    pollfd input{.fd = STDIN_FILENO, .events = POLLRDHUP};
    while (poll(&input, 1, -1) <= 0) continue;
    std::_Exit(0);
  }).detach();
}

class EngineCommand final : public Command {
 public:
  void declare(Flags& /*flags*/) override {}

  ExitCode run() override {
    exit_when_python_leaves();
    std::ios::sync_with_stdio(false);
    std::string line;
    if (!std::getline(std::cin, line)) return ExitCode::failure;
    const Json first = parse_json(line.substr(line.find(' ')), "the flags");
    if (!start(first)) return ExitCode::failure;
    Session session(*engine_, first.at("now").is_null() ? std::nullopt : std::optional(first["now"].get<int64_t>()),
                    send_to_python);
    while (std::getline(std::cin, line)) session.receive(line);
    std::_Exit(0);
  }

 private:
  bool start(const Json& message) {
    Json reply;
    reply["id"] = 0;
    try {
      if (message.at("version") != version()) {
        fail("the Python package is release {}, but its binary is {}", dump_json(message["version"]), version());
      }
      engine_.emplace(read_engine_flags(message.at("flags").get<std::vector<std::string>>()));
      reply["result"]["max_model_len"] = engine_->info().max_model_len;
      reply["result"]["classifies"] = engine_->info().pooling.role == ModelRole::classifier;
      reply["result"]["scores"] = engine_->info().pooling.role == ModelRole::scorer;
      reply["result"]["max_num_seqs"] = engine_->info().max_num_seqs;
    } catch (const Error& error) {
      reply["error"] = error_message(error);
    }
    send_to_python(reply);
    return engine_.has_value();
  }

  std::optional<Engine> engine_;
};

const RegisterCommand<EngineCommand> kEngineCommand({.name = "__engine"});

}  // namespace
}  // namespace millrace
