// Whatever answers: an engine, a pool of them, a server, Ray's workers. A new kind is one file that implements this.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "ask/answer.h"
#include "ask/question.h"
#include "openai/call.h"

namespace millrace {

class Engine;

using QuestionPtr = std::shared_ptr<const Question>;

// A question about one row.
struct RowInquiry {
  QuestionPtr question;
  std::vector<std::string> values;  // One for each placeholder.
};

// A call of OpenAI's API. Its answer is the response's body.
struct CallInquiry {
  Endpoint endpoint = Endpoint::chat;
  std::string body;
};

// Throws Error (invalid_request, "invalid_json_line").
Json parse_call_body(const CallInquiry& call);

struct Inquiry {
  std::variant<RowInquiry, CallInquiry, Request> what;  // Only an engine takes a Request, and answers a CallResult.
  uint64_t number = 0;                                  // Picks its random draws.
};

// How far an answerer's devices have come, with the inquiries that are still running.
struct Activity {
  Usage usage;
  int running = 0;
};

// Every member may be called from any thread.
class Answerer {
 public:
  // The last of the work on an answer, which is left to the receiver so that it holds up no device. It may throw.
  using Conclude = std::function<Answer()>;
  using Sink = std::function<void(Conclude)>;
  using Cancel = std::function<void()>;

  virtual ~Answerer() = default;

  // Throws for what would fail every row, such as a schema that cannot be enforced. It also learns from a question's
  // labelled rows, which takes time. `ask` would do both too.
  virtual void check(const QuestionPtr& /*question*/) {}

  // Whether another inquiry would help to keep it busy. It turns true only before a sink is called.
  virtual bool has_room() const = 0;

  // Calls `sink` once, on any thread and perhaps at once, unless this throws or the result is called first.
  // An Error of the kind invalid_request concerns this inquiry alone. It does not block.
  virtual Cancel ask(Inquiry inquiry, Sink sink) = 0;

  virtual int feeding_threads() const { return 1; }  // How many threads it takes to keep it busy.
  virtual std::optional<Activity> activity() const { return std::nullopt; }
  virtual std::optional<Error> failure() const { return std::nullopt; }  // Why it can answer no more.
  virtual const Engine* engine() const { return nullptr; }               // If it is just one.
};

// The start of what the model will read, as far as that can be said without it. Inquiries whose texts start alike
// have prompts that start alike.
std::string inquiry_text(const Inquiry& inquiry);

// For reading and writing rows while no engine is running.
int row_thread_count();

}  // namespace millrace
