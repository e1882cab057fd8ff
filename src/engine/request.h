// What goes into an engine and what comes out.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backend/sampling.h"
#include "base/dtype.h"
#include "base/error.h"
#include "model/pooling_spec.h"

namespace millrace {

class Grammar;

struct SamplingParams {
  float temperature = 1;  // 0: greedy.
  int top_k = 0;          // 0: all.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  std::vector<LogitBias> logit_bias;
  std::optional<uint64_t> seed;  // Default: from the engine's seed and Request::number.
};

// Continue the prompt. With max_tokens 0 and prompt_logprobs, only score it.
struct Generate {
  SamplingParams sampling;
  int n = 1;
  std::optional<int> max_tokens;  // Default: what the context leaves. More than that is an error.
  int min_tokens = 0;
  std::vector<std::string> stop;
  std::vector<Token> stop_tokens;  // Besides the model's own.
  bool ignore_eos = false;
  bool stop_on_repetition = false;     // End a choice that only repeats itself.
  std::optional<int> logprobs;         // Wanted, with this many alternatives.
  std::optional<int> prompt_logprobs;  // Likewise, for each prompt token but the first.
  // With prompt_logprobs: [prompt tokens - 1, any], further tokens to score in the place of each.
  std::vector<std::vector<Token>> prompt_candidates;
  std::shared_ptr<const Grammar> grammar;
  bool continues_text = false;  // A raw completion: its first token keeps a leading space.
  bool skip_special_tokens = true;
  bool stream = false;  // An event for each step's tokens, not only one at a choice's end.
};

// Find the likeliest of several continuations. None is a prefix of another: each ends in its end-of-turn token.
struct Choose {
  std::shared_ptr<const std::vector<std::vector<Token>>> labels;
  // Takes the likeliest allowed token at each fork, until one label is left. That is cheaper, and may miss the
  // likeliest label. It excludes the two below.
  bool greedy = false;
  bool runner_up = false;   // Searches on until the second likeliest label is certain too.
  bool all_scores = false;  // Scores every label to its end. This gives the runner-up as well.
};

// Pools the prompt's final hidden states and passes them through the model's PooledHead. engine/pooled.h makes these
// requests.
struct Embed {
  Pooling pooling = Pooling::last;
  int dimensions = 0;    // Of a vector. 0: all.
  int first_pooled = 0;  // Tokens before this one are read, but left out of the pool.
  int second_text = 0;   // Where the tokens of type 1 start, for a model that has types. 0: nowhere.
};

struct Request {
  std::vector<Token> prompt;
  std::variant<Generate, Choose, Embed> task;
  int adapter = -1;           // An index into EngineOptions::adapters; -1: the base model.
  uint64_t number = 0;        // A job's row number: unseeded requests with equal numbers draw equal random numbers.
  bool background = false;    // Takes only the capacity that other requests leave.
  bool reuses_prefix = true;  // Starts from what the prefix cache holds of its prompt.
};

// The Error::code of a request whose outputs are not finite.
inline constexpr const char* kUnusableOutput = "unusable_model_output";

enum class FinishReason { none, stop, length, repetition, cancelled, error };

struct PositionLogprobs {
  TokenLogprob chosen;
  std::vector<TokenLogprob> top;
  std::vector<TokenLogprob> candidates;  // Those of Generate::prompt_candidates, in their order.
};

// What one choice has added since its previous event. Each choice ends with exactly one event that has a `finish`.
struct Event {
  int choice = 0;
  std::vector<Token> tokens;  // A stop token counts here and is absent from the text.
  std::string text;           // Valid UTF-8, without the stop string. Empty when the engine has no tokenizer.
  std::vector<PositionLogprobs> logprobs;         // One for each of `tokens`, if wanted.
  std::vector<PositionLogprobs> prompt_logprobs;  // In the first event of each choice, if wanted.
  int cached_tokens = 0;                          // Prompt tokens that did not have to be computed.

  int label = -1;        // Choose: the winner,
  float confidence = 0;  // and its share of the labels' total probability. Greedy: the product of its forks' shares.
  int runner_up = -1;    // If wanted, and there are two labels.
  float runner_up_confidence = 0;
  std::optional<float> labels_probability;  // That the reply is any of the labels. Not from a greedy search.
  std::vector<float> label_logprobs;        // [labels], with Choose::all_scores.
  int label_tokens = 0;                     // Positions that the search went through: its output tokens.

  std::vector<float> embedding;  // Embed: the vector, each class's probability, or one score.

  FinishReason finish = FinishReason::none;
  bool has_cut_string = false;  // A schema's maxLength ended a string that the model would have gone on with.
  std::optional<Error> error;   // With FinishReason::error. ErrorKind::failure: the engine itself has stopped.
};

// Called on the engine's output thread, one call at a time. It must not block for long or throw; it may submit
// and cancel.
using EventSink = std::function<void(Event)>;

}  // namespace millrace
