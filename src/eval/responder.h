// What an evaluation asks, and whatever answers: an engine, a server or the sandbox.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/json.h"
#include "bench/target/url_target.h"
#include "engine/options.h"
#include "engine/request.h"

namespace millrace {
class Engine;
}

namespace millrace::eval {

// Some templates put today's date in the prompt, which would make a score depend on the day. This is 1 January 2025.
inline constexpr int64_t kTemplateTime = 1'735'689'600;

struct Prompt {
  Json messages;     // Null for a raw prompt.
  std::string text;  // A raw prompt; or, after `messages`, the start of the reply, which only an engine can be given.
};

// Answered in Event::text.
struct Write {
  Prompt prompt;
  int max_tokens = 0;  // Or what the context leaves.
  std::vector<std::string> stop;
  float temperature = 0;
  std::optional<float> top_p = 1;  // Unset: a server's own.
  uint64_t seed = 0;
  std::string schema;  // JSON text. For a server alone.
};

// Answered in Event::label: the likeliest word, or -1 where a server shows the probability of none. After a raw prompt
// a word has a space before it.
struct Pick {
  Prompt prompt;
  std::vector<std::string> words;
};

// For a server, whose tokenizer is out of reach. Answered in Event::prompt_logprobs.
struct ScoreText {
  std::string text;
};

// For the sandbox. Event::text is kProgramPassed, or else says what went wrong.
struct RunProgram {
  std::string source;
};

inline constexpr std::string_view kProgramPassed = "passed";

using Query = std::variant<Write, Pick, ScoreText, RunProgram, Request>;

// The code of an Error that may be gone when the query is asked again.
inline constexpr const char* kTransientError = "transient";

class Responder {
 public:
  virtual ~Responder() = default;

  // `sink` gets one event, on any thread, unless this throws. An Error of the kind invalid_request, thrown or in the
  // event, concerns this query alone.
  virtual void ask(Query query, EventSink sink) = 0;

  virtual int capacity() const = 0;  // How many queries to keep in flight.
  virtual const Engine* engine() const { return nullptr; }
};

// `adapter` is as in Request.
std::unique_ptr<Responder> make_engine_responder(const EngineOptions& options, int adapter = -1);

std::unique_ptr<Responder> make_server_responder(const ServerOptions& server, std::string model, int concurrency);

// Runs Python programs under bubblewrap. Throws, with the remedy, unless a trial program passes.
std::unique_ptr<Responder> make_sandbox();

}  // namespace millrace::eval
