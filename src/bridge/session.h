// Lends an engine to the Python package. A message is an id, a space, and a JSON object with an `op`. The id stands
// apart so that an object which cannot be parsed fails alone.
//
//   call    url, body, number, prompt_logprobs   One prompt of OpenAI's API.
//   open    question, now, shortened             Prepares a table's question. The result names its placeholders.
//   row     question (its id), values, number    Asks it of one row.
//   cancel                                       Drops the call, row or question with this id. It has no reply.
//
// A reply is an object with the `id` and either `result` or `error`. Replies come as their work ends, in any order.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/json_fwd.h"

namespace millrace {

class Engine;

class Session {
 public:
  // `send` gets each reply, on a thread of the session's own. It may block.
  Session(Engine& engine, std::function<void(const Json&)> send);
  ~Session();

  void receive(const std::string& line);  // On one thread at a time.

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace millrace
