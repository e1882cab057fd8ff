#include "settings/server_flags.h"

#include "base/error.h"

namespace millrace {

void add_server_flags(Flags& flags, ServerOptions& options, ServerFlagChoices choices) {
  flags.add("--url URL", options.url, "An OpenAI-compatible server, as in http://127.0.0.1:8000/v1");
  flags.add("--api-key-env NAME", options.key_variable,
            "The environment variable with its key. Default: OPENAI_API_KEY for OpenAI's own API, no key elsewhere");
  flags.add_duration("--timeout TIME", options.timeout_seconds, "Fail a call after this much silence. Default: 10m");
  if (choices.concurrency) {
    flags.add("--concurrency N", options.concurrency, "Calls in flight. Default: 16").between(1, 4096);
  }
  flags.add_check([&flags, &options] {
    if (!flags.given("--url")) return flags.refuse({"--api-key-env"}, "needs --url");
    api_root(options.url);
    api_key_for(options);
  });
}

}  // namespace millrace
