// Lends an engine to the Python package. A message is an id, a space, and a JSON object with an `op`. The id stands
// apart so that an object which cannot be parsed fails alone.
//
//   call    url, body, number, prompt_logprobs   One prompt of OpenAI's API.
//   open    settings, or a whole question        Prepares a table's question. The result names its placeholders.
//   row     question (its id), values, number    Asks it of one row. The result is the text of an encoded answer.
//   cancel                                       Drops the call, row or question with this id. It has no reply.
//
// A reply is an object with the `id` and either `result` or `error`. Replies come as their work ends, in any order.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "ask/pump.h"
#include "openai/request_parser.h"

namespace millrace {

class Session {
 public:
  // `send` gets each reply, from one thread at a time. `now` is the time that chat templates see in questions.
  Session(Engine& engine, std::optional<int64_t> now, std::function<void(const Json&)> send);

  void receive(const std::string& line);  // On one thread at a time.

 private:
  using MessageId = int64_t;

  void call(MessageId id, const Json& message);
  void open(MessageId id, const Json& message);
  void ask(MessageId id, Inquiry inquiry, std::function<Json(const Answer&)> word);
  void cancel(MessageId id);
  void reply(MessageId id, const char* kind, Json content);

  const RequestParser parser_;
  const std::function<void(const Json&)> send_;
  std::unordered_map<MessageId, QuestionPtr> questions_;
  std::mutex sending_;
  std::mutex mutex_;
  std::unordered_map<MessageId, Pump::Ticket> running_;
  const std::unique_ptr<Answerer> answerer_;
  Pump pump_;
};

}  // namespace millrace
