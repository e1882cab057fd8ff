// An engine of this process as an answerer.
#pragma once

#include <cstdint>
#include <memory>

#include "ask/answerer.h"
#include "openai/request_parser.h"

namespace millrace {

// What an answerer is told of the work as a whole.
struct AnswerSettings {
  ParserOptions calls;      // Its `now` serves questions too.
  int64_t created = 0;      // In responses.
  bool background = false;  // Take only the capacity that other requests leave.
};

std::unique_ptr<Answerer> make_engine_answerer(std::shared_ptr<Engine> engine, const AnswerSettings& settings);

// For an engine that outlives the answerer.
std::unique_ptr<Answerer> make_engine_answerer(Engine& engine, const AnswerSettings& settings);

}  // namespace millrace
