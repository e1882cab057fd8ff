// `millrace serve`: the OpenAI API.
#include <algorithm>
#include <cstdlib>
#include <string>

#include "base/error.h"
#include "cli/command.h"
#include "engine/pooled.h"
#include "serve/server.h"
#include "settings/engine_flags.h"

namespace millrace {
namespace {

class ServeCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("--host ADDRESS", options_.transport.host, "Default: 127.0.0.1, which only this machine can reach");
    flags.add("--port N", options_.transport.port, "Default: 8000. 0 takes any that is free").between(0, 65535);
    flags.add("--api-key KEY", options_.api_keys, "Ask for this on every route but /health. Default: $MILLRACE_API_KEY")
        .many();
    flags
        .add("--allow-host NAME", options_.allowed_hosts,
             "Without a key, accept this name in Host and Origin, besides localhost")
        .many();
    flags.add("--allow-keyless-files", options_.allows_keyless_files,
              "Offer files and batches to other machines without a key");
    flags.add("--state-dir DIR", options_.state_dir,
              "Where files and batches are kept. Default: ~/.local/state/millrace/port-N");
    const auto set_tool_format = [this](const std::string& name) { options_.tool_format = find_tool_format(name); };
    flags
        .add_action("--tool-call-parser NAME", set_tool_format,
                    "How the model writes a tool call. Default: told from its template")
        .one_of(std::vector<std::string>(kToolParserNames.begin(), kToolParserNames.end()));
    flags
        .add_action(
            "--pooling NAME", [this](const std::string& name) { options_.pooling = parse_pooling(name); },
            "Which hidden states make an embedding (default: the model's own)")
        .one_of({"last", "mean", "cls"});
    flags.add_action("--enable-auto-tool-choice", [](const std::string&) {}, "").hidden();
    flags.add_action("--enable-prompt-tokens-details", [](const std::string&) {}, "").hidden();

    flags.group("Limits");
    flags.add("--max-queue N", options_.max_queue, "Live sequences, running or waiting. Default: 8192").at_least(1);
    flags.add("--max-connections N", options_.transport.max_connections, "Default: 8192").at_least(1);
    flags.add_size("--max-body-size SIZE", options_.max_body_bytes, "Of a JSON request. Default: 16MiB");
    flags.add_size("--max-upload-size SIZE", options_.max_upload_bytes, "Of a file. Default: 8GiB");
    flags.add_size("--max-storage SIZE", options_.max_storage_bytes, "Of all files together. Default: 64GiB");
    flags.add_duration("--idle-timeout TIME", options_.transport.idle_seconds,
                       "For a client that stalls. Default: 60s");
    flags.add_duration("--drain-timeout TIME", options_.transport.drain_seconds,
                       "For the requests in flight after SIGTERM. Default: 30s");
    add_engine_flags(flags, options_.engine);
  }

  ExitCode run() override {
    // A deployment that set vLLM's variable must not come up unguarded.
    for (const char* name : {"MILLRACE_API_KEY", "VLLM_API_KEY"}) {
      const char* key = std::getenv(name);
      if (key != nullptr && options_.api_keys.empty()) options_.api_keys = {key};
    }
    if (std::ranges::count(options_.api_keys, "") > 0)
      fail_usage("the API key, from --api-key or the environment, is empty");
    if (options_.transport.idle_seconds == 0) fail_usage("--idle-timeout must be above 0");
    options_.engine.workload = Workload::interactive;
    serve(options_);
    return ExitCode::success;
  }

 private:
  ServeOptions options_;
};

const RegisterCommand<ServeCommand> kServeCommand({
    .name = "serve",
    .summary = "Serve the OpenAI API, with its files and batches",
    .example = "millrace serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8000",
});

}  // namespace
}  // namespace millrace
