// A question as one model takes it: a row's values become a request that fits the context, and an event an answer.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ask/answerer.h"
#include "engine/engine_view.h"
#include "engine/pooled.h"

namespace millrace {

// The refusal of a row that does not fit.
class RowTooLong : public Error {
 public:
  RowTooLong(const std::string& message, int tokens)
      : Error(message, ErrorKind::invalid_request, "", "context_length_exceeded"), tokens(tokens) {}

  int tokens;  // Of its prompt.
};

struct PreparedRow {
  Request request;
  bool truncated = false;
  bool reasons_first = false;  // `request` is for the reasoning: see EngineQuestion::after_reasoning.
  std::optional<Cuts> cuts;    // In place of a request.
};

// Const members are safe on any thread. Those that take a row throw Error (invalid_request) if it is to fail alone.
class EngineQuestion {
 public:
  // Throws for what would fail every row. `now` is the time that the chat template sees.
  EngineQuestion(Question question, EngineView engine, std::optional<int64_t> now);

  PreparedRow prepare(std::vector<std::string> values, uint64_t number) const;

  // The request for the answer itself. It also gives `answer` its reasoning.
  Request after_reasoning(Request first, const Event& reasoning, Answer& answer) const;

  void conclude(Event event, Answer& answer) const;

 private:
  void ask_for_label();
  void ask_for_text();
  std::vector<Token> encode(std::span<const std::string> values) const;
  void make_fit(std::vector<std::string>& values, PreparedRow& row) const;
  void set_answer_task(Request& request) const;
  Generate reasoning_task(std::span<const Token> prompt) const;
  int room_left(std::span<const Token> tokens) const {
    return engine_.info().max_model_len - static_cast<int>(tokens.size());
  }

  Question question_;
  EngineView engine_;
  std::optional<int64_t> now_;
  int adapter_;
  int thinking_tokens_ = 0;
  int answer_room_ = 0;  // The most that an answer takes.
  int needed_room_ = 0;  // A row that leaves fewer tokens fails.
  int wanted_room_ = 0;  // Shortening or splitting a row makes this much.
  decltype(Request::task) task_;
};

}  // namespace millrace
