// A question as one model takes it: a row's values become a request that fits the context, and an event an answer.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ask/answer.h"
#include "ask/question.h"
#include "engine/pooled.h"
#include "learn/linear_head.h"

namespace millrace {

struct PreparedRow {
  Request request;
  bool truncated = false;
  bool reasons_first = false;  // `request` is for the reasoning: see EngineQuestion::after_reasoning.
  std::optional<Cuts> cuts;    // In place of a request.
};

// Const members are safe on any thread. Those that take a row throw Error (invalid_request) if it is to fail alone.
class EngineQuestion {
 public:
  virtual ~EngineQuestion() = default;

  virtual PreparedRow prepare(std::vector<std::string> values, uint64_t number) const = 0;
  // The request for the answer itself. It also gives `answer` its reasoning.
  virtual Request after_reasoning(Request first, const Event& /*reasoning*/, Answer& /*answer*/) const { return first; }
  virtual void conclude(Event event, Answer& answer) const = 0;

  // Some questions first learn from labelled rows. These are the requests for those, whose last events `learn` takes.
  virtual std::vector<Request> lessons() const = 0;
  virtual void learn(std::span<const Event> events) = 0;
};

// Throws for what would fail every row. `now` is the time that the chat template sees.
std::unique_ptr<EngineQuestion> make_engine_question(Question question, const EngineView& engine,
                                                     std::optional<int64_t> now);

// Its two kinds: for a model that writes, and for one that pools.
std::unique_ptr<EngineQuestion> make_chat_question(Question question, const EngineView& engine,
                                                   std::optional<int64_t> now);
std::unique_ptr<EngineQuestion> make_pooled_question(Question question, const EngineView& engine);

// Gives `answer` the likeliest of the question's labels, and the runner-up.
void pick_label(const Question& question, std::span<const float> probabilities, Answer& answer);
void pick_label(const Question& question, const LinearHead& head, std::vector<float> features, Answer& answer);

// The number of each one's reply among the question's labels.
std::vector<int> labels_of_examples(const Question& question, std::span<const Example> examples);

}  // namespace millrace
