// A streamed answer: an engine's events as OpenAI's server-sent chunks. Not thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "openai/call.h"
#include "openai/call_result.h"
#include "openai/responses_writer.h"

namespace millrace {

class ChunkWriter {
 public:
  // `call` must outlive the writer. After this its prompts are read only with `echo` or `return_token_ids`.
  ChunkWriter(const Call& call, std::string id, int64_t created);

  // What to send for an event, without an error, of request number `request`; often nothing. After the last event
  // of the last choice it includes the usage, if that was asked for, and [DONE].
  std::string write(size_t request, const Event& event);

  bool is_done() const { return unfinished_ == 0; }

 private:
  struct Choice {
    bool has_begun = false;
    size_t text_offset = 0;
    std::optional<ReplyReader> reader;
  };

  bool describe_chat(size_t index, const Event& event, Json& choice);
  bool describe_completion(size_t index, const Event& event, Json& choice);
  std::string chunk(std::string_view choice, bool with_usage) const;

  const Call& call_;
  std::string id_;
  std::string opening_;  // All that comes before a chunk's choice.
  std::vector<Choice> choices_;
  size_t unfinished_;
  Usage usage_;
  std::optional<ResponsesWriter> responses_;  // That API has events of its own.
};

}  // namespace millrace
