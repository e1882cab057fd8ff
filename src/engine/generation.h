// The task of a Generate request. Choice 0 computes the prompt, and the others fork from it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/task.h"
#include "grammar/grammar.h"

namespace millrace {

// What every generation in an engine goes by.
struct GenerationRules {
  int vocab_size = 0;
  int max_model_len = 0;
  uint64_t seed = 0;
  std::vector<Token> stop_tokens;
};

// Whether `tokens` end in a loop: a run that recurs often and long enough for nothing else to be expected.
bool ends_in_loop(std::span<const Token> tokens);

class Generation final : public Task {
 public:
  Generation(TaskContext& context, std::shared_ptr<Recipient> recipient, Request& request,
             const GenerationRules& rules);

  void start() override;
  void ask(const OutputRows& rows) override;
  void commit(int part) override;
  void cancel(int choice) override;

 private:
  static constexpr int kNotAsked = -1;

  struct Choice {
    int index = 0;
    SequenceId sequence = kNoSequence;
    int generated = 0;
    bool finished = false;
    int token_answer = kNotAsked;
    int score_answer = kNotAsked;
    int wish_answer = kNotAsked;  // For the token that the model would pick without a mask.
    bool has_cut_string = false;

    std::vector<TokenCount> history;  // Sorted by token; only with penalties.
    std::vector<Token> written;       // Only with stop_on_repetition.
    std::optional<GrammarMatcher> matcher;
    std::vector<Token> forced;  // What the grammar has left no choice about and is still to come, last first.
    std::vector<uint32_t> mask;
  };

  void ask_prompt_scores(const OutputRows& rows);
  bool commit_prompt_scores();
  std::vector<Token> candidates_at(size_t position) const;
  std::optional<PositionLogprobs> read_scores(int answer, int top, int candidates = 0) const;

  void begin_choices();
  void ask_token(Choice& choice, int row);
  std::span<const uint32_t> mask_for(Choice& choice);
  void commit_token(Choice& choice);
  void accept(Choice& choice, Token token, std::optional<PositionLogprobs> logprobs);
  bool accept_forced(Choice& choice);
  void finish(Choice& choice, FinishReason reason);
  void finish_all(FinishReason reason);

  Generate request_;
  int vocab_size_;
  int max_tokens_;
  uint64_t key_;
  bool has_penalties_;
  std::vector<Token> stop_tokens_;
  std::vector<Choice> choices_;
  bool prompt_planned_ = false;

  std::vector<int> prompt_answers_;
  std::vector<PositionLogprobs> prompt_logprobs_;
};

}  // namespace millrace
