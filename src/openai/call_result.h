// Gathers the events of a call's requests into whole choices. Not thread-safe: an engine's events come one at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/request.h"

namespace millrace {

struct Usage {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t output_tokens = 0;

  Usage& operator+=(const Usage& other) {
    prompt_tokens += other.prompt_tokens;
    cached_tokens += other.cached_tokens;
    output_tokens += other.output_tokens;
    return *this;
  }
};

class CallResult {
 public:
  CallResult() = default;
  explicit CallResult(std::span<const Request> requests);  // All with the same number of choices.

  // Takes an event of request number `request`. Returns whether every choice has now ended.
  bool add(size_t request, Event event);

  // [requests, choices]: each is all the events of one choice in one.
  const std::vector<Event>& choices() const { return choices_; }

  const std::optional<Error>& error() const { return error_; }  // The first, if any choice failed.
  Usage usage() const;

 private:
  std::vector<Event> choices_;
  size_t choices_per_request_ = 1;
  size_t unfinished_ = 0;
  int64_t prompt_tokens_ = 0;
  std::optional<Error> error_;
};

}  // namespace millrace
