// Reads an OpenAI server's event stream into a trace. A chunk is not a token, and an empty chunk is not output.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "bench/target/target.h"

namespace millrace {

class StreamReader {
 public:
  StreamReader(Trace& trace, int max_tokens) : trace_(trace), max_tokens_(max_tokens) {}

  void feed(int status, std::string_view bytes, BenchClock::time_point time);

  // Settles the trace's token counts, or its error.
  void finish(int status, const std::string& transport_error);

  bool saw_usage() const { return usage_tokens_.has_value(); }

 private:
  void read_line(std::string_view line, BenchClock::time_point time);
  void read_chunk(const Json& chunk, BenchClock::time_point time);

  Trace& trace_;
  int max_tokens_;
  std::string unread_;
  std::optional<int> usage_tokens_;
  std::optional<bool> counts_each_chunk_;  // Known from the first chunk with a choice.
  std::string finish_reason_;
  bool saw_done_ = false;
};

}  // namespace millrace
